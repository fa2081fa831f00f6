"""Files as people save them give the same records, or an error that names the cause."""

import gzip
import os
from unittest import mock

import numpy as np
import pytest
from msgspec.structs import replace

from covey_models.errors import CoveyError
from covey_models.tables import reader, table
from covey_models.tables.reader import read_for_import, read_records
from covey_models.tasks.draft import draft_task
from covey_models.tasks.loading import load_task
from tests.samples import TASK

CLEAN = "size,rate,proto,verdict\n1500,0.25,tcp,normal\n16,-1.5,udp,port-scan\n,2,gre,flood\n"
VALUES = [[1500, 16, np.nan], [0.25, -1.5, 2], [0, 1, 2]]
ZEEK = "#separator \\x09\n#path\tconn\n#fields\t{}\n#types\tcount\n{}\n#close\t2024-01-01\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": CLEAN.replace("0.25", '"0,25"').replace("-1.5", '"-1,5"'),
    "thousands points": EUROPEAN.replace("1500", "1.500"),
    "thousands commas": CLEAN.replace("1500", '"1,500"'),
    "thousands spaces": CLEAN.replace("1500", "1\xa0500"),
    "byte-order mark": "\ufeff" + CLEAN,
    "upper case": CLEAN.upper(),
    "spaces": CLEAN.replace(",", " , "),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "no last line end": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n  \n"),
    "title": "Export of 1 March\nsize\na,b,c,d,e,f,g\n\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "comment": CLEAN.replace("16,", "# second flight\n16,"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "hex": CLEAN.replace("16,", "0x00000010,"),
    "n/a": CLEAN.replace("\n,2", "\nN/A,2"),
    "full stops": CLEAN.replace("normal\n", "normal.\n"),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.split()),
    "zeek": ZEEK.format(*CLEAN.strip().replace("\n,", "\n-,").replace(",", "\t").split("\n", 1)),
    "iot-23": ZEEK.format(
        "size\trate\tproto   verdict",
        "1500\t0.25\ttcp   normal\n16\t-1.5\tudp   port-scan\n-\t2\tgre   flood",
    ),
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="data [1]*.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("name", SAME)
def test_every_spelling_gives_the_same_records_and_fingerprints(name, pack, save):
    records, fingerprints = read_for_import(save(pack(SAME[name].encode())), TASK)
    np.testing.assert_array_equal(records.values, VALUES)
    assert records.labels.tolist() == [0, 1, 2]
    # Stored ledgers hold such values, so these must never change.
    assert fingerprints.tolist() == [
        3759402628990406180,
        14963193943367722848,
        18041938941296939528,
    ]


def test_a_quoted_line_break_in_an_unread_column_is_fine(save):
    text = 'note,size,rate,proto,verdict\n"two\nlines",1,2,tcp,normal\n'
    assert len(read_records(save(text), TASK)) == 1
    with pytest.raises(CoveyError, match="row 4, column 'rate'"):
        read_records(save(text + "x,1,fast,tcp,normal\n"), TASK)


HEAD = "size;rate;proto;verdict\n"
BAD = {
    "no column 'rate' in its header; is it 'rates'": CLEAN.replace("rate", "rates"),
    "no column 'size': its table begins": CLEAN.split("\n", 1)[1],
    "two columns named 'rate'": "size,rate,Rate,proto,verdict\n1,2,3,tcp,normal",
    "row 3, column 'verdict': 'worm' is not a known label": CLEAN.replace("port-scan", "worm"),
    "row 6, column 'rate': 'fast' is not a number": "Title\n\n" + CLEAN.replace(",2,", ",fast,"),
    "row 4, column 'verdict': '' is not": CLEAN.replace("flood", ""),
    "row 3: expected 4 cells": CLEAN.replace("16,", ""),
    "row 2: expected 4 cells": CLEAN.replace("0.25", "0,25"),
    "row 4: expected 4 cells": CLEAN.replace("flood", "flood,,,stray"),
    "row 2: a quotation mark": CLEAN.replace("tcp", '"tcp'),
    "row 2, column 'size': '1,500' can be a decimal or": HEAD + "1,500;2;tcp;normal",
    "row 2, column 'size': '1.500' can be a decimal or": HEAD + "1.500;2;tcp;normal",
    "has a header but no rows": CLEAN.split()[0],
    "is empty": "\n \n",
    "is not UTF-8 text": CLEAN.encode("utf-16"),
    "not UTF-8": (CLEAN + "1,2,tcp,normal\n" * 5000 + "1,2,é,normal\n").encode("latin-1"),
    "cut-off gzip": gzip.compress(CLEAN.encode())[:-12],
    "damaged or cut-off": gzip.compress(
        (CLEAN + "".join(f"{n},2,tcp,normal\n" for n in range(90_000))).encode()
    )[:-9000],
    # Stored unpacked, so that only the checksum shows the changed digit.
    "damaged or": gzip.compress(
        (CLEAN + "1,2,tcp,normal\n" * 2000 + "77,2,udp,flood").encode(), 0
    ).replace(b"77,2", b"78,2"),
    "line longer than": gzip.compress(b"a" * 3_000_000),
    "more than 4,096 columns": "a," * 5000,
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_named_with_its_row(cause, save):
    with pytest.raises(CoveyError, match=cause):
        read_records(save(BAD[cause]), TASK)


@pytest.mark.parametrize("read", [read_records, read_for_import])
def test_too_many_rows_are_refused(read, save, monkeypatch):
    monkeypatch.setattr(table, "MAX_ROWS", 3)
    assert read(save(CLEAN), TASK)
    with pytest.raises(CoveyError, match="more than 3 rows"):
        read(save(CLEAN + "1,2,tcp,normal"), TASK)


LATE = {
    "a word for missing": ("1.5,NA,tcp,normal", [1.5, np.nan, 0], True),
    "a new category": ("1,2, UDP,normal", [1, 2, 1], True),
    "an empty row": (",,,\n1,2,tcp,normal", [1, 2, 0], False),
    "a comment": ("# end\n1,2,tcp,normal", [1, 2, 0], False),
    "the first proof of a decimal comma": ('1,"2,5",tcp,normal', [1, 2.5, 0], False),
}


@pytest.mark.parametrize("name", LATE)
def test_what_the_first_rows_did_not_show_is_still_read_rightly(name, save):
    row, last, streamed = LATE[name]
    path = save(CLEAN.split()[0] + "\n" + "1.500,2,tcp,normal\n" * 200 + row)
    with mock.patch.object(reader, "Table", wraps=table.Table) as held:
        values = read_records(path, TASK).values
    assert (values.shape[1], held.called) == (201, not streamed)
    np.testing.assert_array_equal(values[:, -1], last)
    assert values[0, 0] == (1500 if "comma" in name else 1.5)


def test_a_long_file_with_many_distinct_texts_keeps_its_order(save):
    sizes = np.random.default_rng(0).integers(40_000, size=150_000)
    rows = (
        f"{size:#x},{n},{['tcp', 'udp'][size % 2]},normal\n"
        for n, size in enumerate(sizes.tolist())
    )
    values = read_records(save(CLEAN.split()[0] + "\n" + "".join(rows)), TASK).values
    np.testing.assert_array_equal(values, [sizes, np.arange(len(sizes)), sizes % 2])


@pytest.mark.parametrize("read", [read_records, lambda *given: read_for_import(*given)[0]])
def test_a_number_can_stand_for_missing(read, save):
    size, rate, proto = TASK.columns
    task = replace(
        TASK,
        columns=(replace(size, missing=("1?", "9*")), replace(rate, missing=("[-]1.5",)), proto),
    )
    np.testing.assert_array_equal(
        read(save(CLEAN), task).values[:2], [[1500, np.nan, np.nan], [0.25, np.nan, 2]]
    )


@pytest.mark.parametrize("name", ["it's.csv", "a{1}?.csv", "~", "x=1.gz", "é\n.csv"])
def test_any_file_name_will_do(name, save):
    np.testing.assert_array_equal(read_records(save(CLEAN, name), TASK).values, VALUES)


def test_a_cell_with_thousands_of_other_separators_is_one_cell(save):
    text = "note,size,rate,proto,verdict\n" + "a|" * 5000 + ",1,2,tcp,normal\n"
    assert len(read_records(save(text), TASK)) == 1


def test_a_pipe_is_refused_rather_than_half_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(CoveyError, match="not a regular file"):
        read_records(tmp_path / "pipe", TASK)


@pytest.mark.parametrize(("label", "header"), [("3", ()), ("pay", ("age", "job", "pay"))])
def test_a_file_with_no_header_is_read_by_position(label, header, save):
    rows = "".join(
        f"{20 + n * 7 % 31}, {'ab'[n % 2]}, {['<=50K', '>50K'][n % 3 == 0]}\n" for n in range(40)
    )
    task = draft_task(save(rows), label, header=header).task
    assert len(read_records(save(rows), task)) == 40
    test = read_records(save("|1x3 Cross validator\n25, b, >50K.\n30, a, <=50K.\n"), task)
    assert (test.values.tolist(), test.labels.tolist()) == ([[25, 30], [1, 0]], [1, 0])
    assert read_records(save("25, b\n"), task, labelled=False).values.tolist() == [[25], [1]]


def test_edge_iiot_treats_both_zeros_alike_and_accepts_only_the_known_shifts(save):
    task = load_task("edge-iiot")
    names = [column.name for column in task.columns]

    def read(zero, **cells):
        row = [cells.get(name.replace(".", "_"), zero) for name in names]
        return read_records(
            save(f"{','.join(names)},Attack_type\n{','.join(row)},MITM"), task
        ).values

    assert not read("0").any() and not read("0.0").any() and not read("0x00000000").any()
    shifted = read("0", tcp_dstport="0666" + "87ce95bc5b" * 20, udp_port="_ipp._tcp.local")
    assert np.isnan(shifted).sum() == 2
    with pytest.raises(CoveyError, match="'http' is not a number"):
        read("0", tcp_dstport="http")
