"""Damaged tables, basket files and catalogues are read, or refused in Covey's own words."""

import contextlib
import gzip
import re
from itertools import islice
from unittest import mock

import numpy as np
import pytest

from covey_models.baskets.catalogue import read_catalogue
from covey_models.baskets.draft import draft_recommender
from covey_models.baskets.files import read_baskets
from covey_models.errors import CoveyError
from covey_models.tables import reader, stream
from covey_models.tables.layout import find_layout
from covey_models.tasks.draft import draft_task
from covey_models.tasks.loading import load_task, task_to_toml
from tests.fuzz.harness import damage_bytes, fuzz
from tests.models.test_tables import SAME
from tests.samples import TASK

WORDS = [b";", b"\t", b"|", b"#", b"\r\n", b"\n\n", b'""', b' "', b'" ', b"\x01", b"1,5", b"1.500"]
WORDS += [b"NA", b",,,\n", b"#fields\t", b"'", b"_", "\xa0".encode(), "\u2028".encode(), b"  "]
TABLES = [text.encode() for text in SAME.values()]
INVOICES = b"Invoice,Item,Name,Quantity,Date\n1,01,Tea,2,2026-03-01\n1,22,Jam,(1),13/03/26\n"
INVOICES += b"2,22,Jam,1,1 Mar 2026\n2,01,Tea,1.5,mon\n"
CATALOGUE = b'barcode,name,category,blocked\n01,"Tea, green",Drinks,no\n22,Jam,Food,yes\n'


def damage(sample, rng):
    """Mostly with the format's own words, since random bytes are seldom UTF-8."""
    if rng.random() < 0.25:
        damaged = damage_bytes(sample, rng, WORDS)
    else:
        damaged = bytearray(sample)
        for _ in range(rng.choice([1, 1, 2, 3])):
            edges = [found.end() for found in re.finditer(rb"[,;\t\n]|(?=[,;\t\n])", damaged)]
            at = rng.choice([rng.randint(0, len(damaged)), rng.choice(edges or [0])])
            damaged[at : at + rng.choice([0, 0, 1, 4])] = rng.choice([*WORDS, b'"', b",", b"\r"])
    if rng.random() < 0.1:
        return rng.choice([bytes, lambda b: damage_bytes(b, rng)])(gzip.compress(damaged, mtime=0))
    return bytes(damaged)


@pytest.fixture
def fuzz_file(tmp_path):
    def fuzz_file(read, samples, cases):
        def parse(content):
            (tmp_path / "file").write_bytes(content)
            read(tmp_path / "file")

        outcomes = fuzz(parse, samples, cases=cases, damage=damage)
        assert outcomes["parsed"] and outcomes["refused"]

    return fuzz_file


def test_a_layout_is_found_or_refused(fuzz_file):
    def read(path):
        for wanted, header in ((["size"], ()), ((), ()), (["a"], "abcd")):
            with contextlib.suppress(CoveyError):
                find_layout(path, wanted, header, any_header=True)
        list(find_layout(path, TASK.column_names()).rows())

    fuzz_file(read, TABLES, 150)


def test_both_readers_agree_with_each_other_and_lose_no_row(fuzz_file, monkeypatch):
    # Or the first rows would show all of these small files, and nothing could come as a surprise.
    monkeypatch.setattr(stream, "HEAD_ROWS", 1)

    def read(path):
        records = reader.read_records(path, TASK)
        with mock.patch.object(reader, "stream_through", side_effect=stream.IrregularError):
            try:
                held = reader.read_records(path, TASK)
            except CoveyError as error:
                raise AssertionError("only the stream reads it") from error
        np.testing.assert_array_equal(records.values, held.values)
        np.testing.assert_array_equal(records.labels, held.labels)
        layout = find_layout(path, TASK.column_names(labelled=True))
        with contextlib.suppress(CoveyError):
            rows = [cells for _, cells in islice(layout.rows(), layout.rows_before_data, None)]
            rows = [cells for cells in rows if "".join(cells).strip()]
            assert sum(cells[0][:1] != "#" for cells in rows) <= len(records) <= len(rows)

    names = "clean", "decimal commas", "quoted decimal commas", "title", "zeek", "column order"
    fuzz_file(read, [SAME[name].encode() for name in names], 30)


def test_a_drafted_task_reads_its_own_sample(fuzz_file, tmp_path):
    def read(path):
        (tmp_path / "task.toml").write_text(task_to_toml(draft_task(path, "verdict").task))
        try:
            reader.read_for_import(path, load_task(tmp_path / "task.toml"))
        except CoveyError as error:
            raise AssertionError("the draft does not fit") from error

    fuzz_file(read, [SAME["clean"].encode(), SAME["decimal commas"].encode()], 24)


def test_invoice_lines(fuzz_file):
    def read(path):
        read_baskets(
            path, draft_recommender(path, ("Invoice", "Item"), weekday="Date").task.baskets
        )

    fuzz_file(read, [INVOICES], 24)


def test_a_basket_on_each_line(fuzz_file):
    def read(path):
        read_baskets(path, draft_recommender(path, None).task.baskets)

    fuzz_file(read, [b"tea,jam\njam,green tea,milk\n", b"1 22 3\n22 4\n"], 50)


def test_a_catalogue(fuzz_file):
    fuzz_file(read_catalogue, [CATALOGUE, CATALOGUE.replace(b",", b";")], 100)
