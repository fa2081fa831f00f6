"""Baskets and catalogues as people save them, and the commands that read them."""

import gzip
import json

import pytest

import covey as api
from covey_device.storage.ledger import Bill
from covey_device.storage.store import Store
from covey_models.baskets.catalogue import read_catalogue
from covey_models.baskets.draft import draft_recommender
from covey_models.baskets.files import Purchase, read_baskets, read_purchases
from covey_models.baskets.record import code_number
from covey_models.baskets.suggester import Suggester
from covey_models.errors import CoveyError
from covey_models.model import Model
from covey_models.model_file import save_model
from covey_models.privacy.accountant import Budget, Spend
from covey_models.tasks.schema import Baskets, InvoiceColumns, Task
from tests.cart.shop import CODES, TASK, baskets, model
from tests.samples import covey

COLUMNS = InvoiceColumns("Invoice", "Barcode", "Quantity", "Date")
INVOICES = """Invoice,Barcode,Description,Quantity,Date,Customer
1,0123,Tea,2,2027-01-04 09:00,17
1,45a,Milk,1,2027-01-04 09:00,17
2,45A,Milk,1,2027-01-17 10:00,
2,678,Jam,1,2027-01-17 10:00,
1,678,Jam,1,2027-01-04 09:00,17
1,678,voided,-1,2027-01-04 09:01,17
C3,0123,Tea,-2,2027-01-18 11:00,17
"""


@pytest.fixture
def write(tmp_path):
    def write(text, name="sales.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    "text",
    [
        INVOICES,
        gzip.compress(INVOICES.encode()),
        "\ufeffSales\r\n\r\n" + INVOICES.replace(",", ";").replace("\n", "\r\n") + "Total;;;3;;",
        INVOICES.replace("voided,-1", "voided,(1)").replace("Tea,-2", "Tea,2-"),
        INVOICES.replace("0123", "123.0").replace("2027-01-04", "04-Jan-2027"),
        INVOICES.replace("2027-01-04", "1/4/27").replace("2027-01-17", "1/17/27"),
        INVOICES.replace("2027-01-04", "04/01/2027").replace("2027-01-17", "17/01/2027"),
    ],
)
def test_invoice_lines_give_what_was_bought_and_kept(write, text):
    assert read_purchases(write(text), COLUMNS) == [
        Purchase("1", frozenset({"123", "45a"}), 0),
        Purchase("2", frozenset({"45a", "678"}), 6),
    ]


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("2,678", "2,5.01E+12", "row 5, column 'Barcode'.*spreadsheet has rounded"),
        ("2,678", '2,"5,000,112,637,922"', "row 5, column 'Barcode'.*thousands separators"),
        ("2,678", ",678", "row 5: it has an item but no 'Invoice'"),
        ("Tea,2", "Tea,two", "row 2, column 'Quantity'"),
        ("2027-01-04", "04/01/2027", "day and month cannot be told apart"),
        ("Barcode", "Barcod", "no column 'Barcode'"),
    ],
)
def test_a_bad_invoice_line_is_named(write, old, new, error):
    with pytest.raises(CoveyError, match=error):
        read_purchases(write(INVOICES.replace(old, new)), COLUMNS)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("1 2 3 \n\n2\n", [{"1", "2", "3"}, {"2"}]),
        ('# till 4\nWhole milk,"jam, red",,\r\njam\n', [{"whole milk", "jam, red"}, {"jam"}]),
        ("sep=;\na;b;a\nc\n", [{"a", "b"}, {"c"}]),
        ("whole milk\nbrown bread\n", [{"whole milk"}, {"brown bread"}]),
        ("Till 4, March\n1 2 3\n2 3\n", [{"1", "2", "3"}, {"2", "3"}]),
        ("March sales;;\n;;\njam;tea;\ntea;;\n", [{"jam", "tea"}, {"tea"}]),
        ("gift card,2\n1,2\n", [{"gift card", "2"}, {"1", "2"}]),
        ("oat milk\n\njam\nOat milk,tea\n", [{"oat milk"}, {"jam"}, {"oat milk", "tea"}]),
        ("oat milk\n\njam\n\ntea\n", [{"oat milk"}, {"jam"}, {"tea"}]),
    ],
)
def test_a_line_is_a_basket(write, text, items):
    assert [purchase.items for purchase in read_purchases(write(text), None)] == items


def test_a_file_for_another_task_is_refused(write):
    with pytest.raises(CoveyError, match="has invoice lines"):
        read_baskets(write(INVOICES), TASK.baskets)
    with pytest.raises(CoveyError, match="none of the task's items"):
        read_baskets(write("1,2\n"), TASK.baskets)


def test_a_huge_basket_keeps_the_items_that_the_model_covers(write):
    line = ",".join([*map(str, range(1000)), CODES["Feta"], CODES["Dill"]])
    records, _ = read_baskets(write(line), TASK.baskets)
    assert {code_number(CODES["Feta"]), code_number(CODES["Dill"])} <= {*records.values[:, 0]}


def test_a_basket_buys_no_new_budget_in_another_file_or_task(write):
    store, (header, *lines) = Store.create(None), INVOICES.splitlines()

    def add(text, **choices):
        path = write(text)
        task = draft_recommender(path, ("invoice", "barcode"), **choices).task
        done = store.imported.add(task, *read_baskets(path, task.baskets))
        return done.new, done.known, done.skipped

    assert add(INVOICES) == (2, 0, 0)
    assert add("\n".join([header, "4,678,Jam,1,,", *reversed(lines)]), items=2) == (1, 0, 2)
    assert add(INVOICES, weekday="Date") == (0, 2, 0)


def test_the_ledger_does_not_show_whether_an_import_had_a_new_row(write):
    task, ledgers = draft_recommender(write("1,2\n"), None).task, []
    for again in ("1,2\n", "1,2\n2\n"):
        store = Store.create(None)
        store.imported.add(task, *read_baskets(write("1,2\n"), task.baskets))
        store.ledger.charge(Bill([0], Spend(9), Budget(), "run", 1, Spend(9)), b"", b"")
        store.imported.add(task, *read_baskets(write(again), task.baskets))
        ledgers.append(store.ledger.read())
    assert ledgers[0] == ledgers[1] and len(ledgers[0].segments) == 2


def test_categories_cover_a_whole_catalogue_and_more_is_refused(write):
    rows = [f"{n},Item {n},Aisle {n % 40},{'yes' * (n == 2)}" for n in range(1, 20_002)]
    header = "EAN,Product name,Category,Blocked"
    catalogue = write("\n".join([header, *rows[:-1]]), "catalogue.csv")
    choices = {"items": 2, "catalogue": catalogue, "categories": True, "blocked": ["aisle 7"]}
    task = draft_recommender(write("1,2,3\n1,2,99999\n"), None, **choices).task
    assert (len(task.baskets.entry_by_number), len(task.baskets.names)) == (20_000, 42)
    suggester = Suggester(Model(task, 1, bytes(4 * task.shape.size)))
    shown = {each.name for each in suggester.suggest([suggester.entry_of("19003")], None, 50)}
    assert {*task.baskets.names} - shown == {"Item 2", "Aisle 7", "Aisle 3"}
    with pytest.raises(CoveyError, match="more than 20,000 items"):
        read_catalogue(write("\n".join([header, *rows])))
    with pytest.raises(CoveyError, match="row 2: `blocked` is yes or no"):
        read_catalogue(write(f"{header}\n1,Gin,Drink,maybe"))


def test_a_task_is_checked():
    with pytest.raises(ValueError, match="listed twice"):
        Baskets(items={"01": "", "1": ""})
    with pytest.raises(ValueError, match="go together"):
        Task(1, "bare", "recommend")


def test_init_simulate_and_recommend(write, tmp_path):
    lines = [
        f"{row},{code},{name},1"
        for row, values in enumerate(baskets().values.T.tolist()[:2000])
        for code, name in TASK.baskets.items.items()
        if code_number(code) in values
    ]
    sales = write("\n".join(["Order,SKU,Name,Qty", *lines]))
    drafted = covey("task", "init", sales, "--basket", "order", "--item", "sku", "--items", 68)
    assert "public" in drafted.stderr and "68 of 69" in drafted.stderr
    task = write(drafted.stdout, "task.toml")
    result = api.simulate(task, sales, devices=2, epsilon=8, seed=1)
    assert result.report.hit_rate > 2 * result.report.popular_hit_rate
    assert 7.99 < result.report.epsilon <= 8
    save_model(model(), tmp_path)
    printed = covey("recommend", "--model", tmp_path, CODES["Feta"], "olives", "unheard of")
    suggested = [line.split("\t") for line in printed.stdout.splitlines()]
    assert len(suggested) == 10 and "'unheard of'" in printed.stderr
    assert [CODES["Cucumber"], "Cucumber"] in suggested[:5]
    same = api.Recommender(tmp_path).recommend(["Feta", int(CODES["Olives"])])
    assert [[code, name] for code, name, _ in same] == suggested
    with pytest.raises(CoveyError, match="covey recommend"):
        api.Detector(tmp_path)


def test_the_demo_trains_on_generated_baskets_and_says_so():
    printed = covey("demo", "--task", "cart", "--devices", 2, "--exit", "--json")
    assert "generated baskets" in printed.stderr
    assert json.loads(printed.stdout)["hit_rate"] > 0.6
