"""Next-item suggestions on real invoices: python -m benchmarks.baskets DATA [--validation]

With --screen in place of DATA, the time from a scan to new suggestions in a browser.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import csv
import gzip
import pty
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import covey
from covey_models.baskets.draft import draft_recommender
from covey_models.baskets.inputs import blocks
from covey_models.baskets.ranking import measure_hits
from covey_models.learning.packing import pack_floats
from covey_models.model import Model
from covey_models.tables.reader import read_records
from covey_models.tasks.encoder import Encoder
from covey_models.tasks.schema import MAX_CATALOGUE, MAX_ENTRIES, Baskets, Task

SEEDS, SCANS = 5, 200
# Chosen on the validation baskets.
EASE_RIDGE = 30


def split(source, folder, *, validation):
    """By invoice: a fifth to test on, or a tenth to validate. `alone` is a twelfth of `train`."""
    held, first_trained = ({2}, 3) if validation else ({0, 1}, 2)
    with (gzip.open if source.suffix == ".gz" else open)(source, "rt", newline="") as file:
        header, *rows = csv.reader(file)
    parts = {
        "train": lambda lot: lot % 10 >= first_trained,
        "test": lambda lot: lot % 10 in held,
        "alone": lambda lot: lot % 10 >= first_trained and lot // 10 % 12 == 0,
    }
    for name, takes in parts.items():
        with (folder / name).open("w", newline="") as file:
            ours = (row for row in rows if takes(zlib.crc32(row[0].encode())))
            csv.writer(file).writerows([header, *ours])
    print("| Model | ε | Hit@10, % | First place, % |\n|---|---|---|---|")
    return [folder / name for name in parts]


def private(name, task, train, test, carts, epsilon, **choices):
    choices |= {"test": test, "devices": carts, "epsilon": epsilon, "warn": lambda _: None}
    reports = [covey.simulate(task, train, seed=seed, **choices).report for seed in range(SEEDS)]
    hits, first = 100 * np.array([(report.hit_rate, report.accuracy) for report in reports]).T
    spread = f"{hits.min():.1f} to {hits.max():.1f}"
    print(f"| {name} | {epsilon} | {hits.mean():.1f} ({spread}) | {first.mean():.1f} |", flush=True)


def public(task, train, test):
    """Popularity and EASE (Steck, 2019), from exact counts."""
    baskets, encoder = task.baskets, Encoder(task)
    train, test, entries = read_records(train, task), read_records(test, task), len(baskets.names)
    gram = sum(b[:entries] @ b[:entries].T for b in blocks(encoder.encode(train), baskets))
    inverse = np.linalg.inv(gram + EASE_RIDGE * np.eye(entries))
    popularity, ease = np.zeros((2, entries, baskets.inputs + 1), np.float32)
    popularity[:, -1], ease[:, :entries] = gram.diagonal(), (-inverse / inverse.diagonal()).T
    for name, weights in (("Popularity", popularity), ("Item-item model (EASE)", ease)):
        found = measure_hits(baskets, weights, encoder.encode(test))
        print(f"| {name} | none | {100 * found.hit_rate:.1f} | {100 * found.accuracy:.1f} |")
    print(f"\n{len(train):,} baskets to train on, {found.records:,} scored, {entries} items\n")


def accuracy(data, folder, *, validation):
    source = data / "online-retail" / "online_retail.csv.gz"
    train, test, alone = split(source, folder, validation=validation)
    task = draft_recommender(train, ("InvoiceNo", "StockCode")).task
    blank = dict.fromkeys(task.baskets.items, "")
    nameless = replace(task, baskets=replace(task.baskets, items=blank))
    for epsilon in (3, 1):
        private("12 carts", task, train, test, 12, epsilon)
        private("12 carts, as peers", task, train, test, 12, epsilon, topology="peers")
        private("12 carts, no item names", nameless, train, test, 12, epsilon)
        private("12 carts, secure sum", task, train, test, 12, epsilon, secure_sum=True)
    private("One cart of the 12, alone", task, alone, test, 1, 3)
    private("100 carts", task, train, test, 100, 3)
    private("100 carts, as peers", task, train, test, 100, 3, topology="peers")
    private("100 carts, secure sum", task, train, test, 100, 3, secure_sum=True)
    public(task, train, test)

    source = data / "supermarket-sales" / "supermarket_sales.csv"
    train, test, _ = split(source, folder, validation=validation)
    task = draft_recommender(train, ("Invoice ID", "Product line"), weekday="Date").task
    private("Supermarket, 12 carts", task, train, test, 12, 3)
    private("Supermarket, 12 carts, as peers", task, train, test, 12, 3, topology="peers")
    public(task, train, test)


_WATCH = """() => new MutationObserver(() => requestAnimationFrame(() => setTimeout(() => {
  window.shown = [document.getElementById("count").textContent, Date.now()];
}))).observe(document.getElementById("suggestions"), { childList: true })"""


def screen():
    """The largest model and catalogue. Weights are random, since only their number matters."""
    from tests.cart.shop import running_cart
    from tests.dashboard.viewing import chromium

    products = {str(5 * 10**12 + n): f"Item {n}" for n in range(MAX_CATALOGUE)}
    items = dict(list(products.items())[:MAX_ENTRIES])
    task = Task(1, "largest", "recommend", baskets=Baskets(items=items))
    model = Model(task, 1, pack_floats(np.random.default_rng(0).random(task.shape.size)))
    ours, theirs = pty.openpty()
    choices = {"products": products.items(), "scanner": os.ttyname(theirs)}
    os.close(theirs)
    with (
        tempfile.TemporaryDirectory() as folder,
        running_cart(Path(folder), trained=lambda: model, **choices) as cart,
        chromium() as browser,
    ):
        page, delays = browser.new_page(viewport={"width": 1024, "height": 600}), []
        page.goto(cart.url)
        page.wait_for_selector("#suggestions li")
        page.evaluate(_WATCH)
        for number, code in enumerate(list(items)[:SCANS]):
            before, began = page.inner_text("#suggestions"), time.time()
            os.write(ours, f"{code}\r".encode())
            time.sleep(0.15)
            wanted = f"{number % 40 + 1} item"
            while not (shown := page.evaluate("window.shown")) or not shown[0].startswith(wanted):
                time.sleep(0.05)
            if page.inner_text("#suggestions") != before:
                delays.append(shown[1] - 1000 * began)
            if number % 40 == 39:
                page.click("#checkout")
                page.wait_for_selector("#empty")
    median, high, worst = np.percentile(delays, [50, 95, 100])
    print(
        f"From a code on the serial port to a drawn frame of new suggestions, {len(delays)} scans: "
        f"median {median:.0f} ms, 95th percentile {high:.0f} ms, worst {worst:.0f} ms"
    )


if __name__ == "__main__":
    if sys.argv[1] == "--screen":
        screen()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            accuracy(Path(sys.argv[1]), Path(scratch), validation="--validation" in sys.argv)
