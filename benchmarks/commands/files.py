"""Commands that work on files. `scale` is 1 or 10, and each block grows in one way alone."""

from benchmarks.commands.generated import barcode, write_catalogue, write_invoices, write_table
from benchmarks.packets import REQUEST, made_up
from tests.flash.stand_ins import MIB, TRIXIE, make_image, public_key, sha256
from tests.flight.vehicle import Vehicle, tlog


def _table(stopwatch, size, name, rows, columns):
    time = stopwatch.about(size)
    write_table(stopwatch.folder / f"{name}.csv", rows, columns)
    time("task init", f"{name}.csv --label label", out=f"{name}.toml")
    time("simulate", f"--task {name}.toml --data {name}.csv --rounds 10 --out {name}")
    time("detect", f"--model {name} {name}.csv")
    stopwatch.covey(f"enrol device {name} --dir {name}-board")
    time("device import", f"--dir {name}-board --task {name}.toml {name}.csv")
    return time


def tables(stopwatch, scale):
    time = _table(stopwatch, "50,000 rows", "long", 50_000 * scale, 20)
    time("device budget", "--dir long-board")
    time("device purge", "--dir long-board --yes")
    (stopwatch.folder / "long-board" / "records.db").write_text("damaged")
    time("device recover", "--dir long-board")
    _table(stopwatch, "50 columns", "wide", 5000, 50 * scale)

    write_table(stopwatch.folder / "few.csv", 10_000, 10)
    stopwatch.covey("task init few.csv --label label", out="few.toml")
    time, run = stopwatch.about("15 devices"), "--task few.toml --data few.csv --out few"
    time("simulate", f"{run} --rounds 10 --devices {15 * scale}")
    time("simulate --secure-sum", f"{run} --rounds 2 --devices {15 * scale}")
    stopwatch.about("3 devices")("demo", f"{run} --rounds 5 --exit --devices {3 * scale}")
    stopwatch.about("200 trials")("audit", f"--trials {200 * scale}")
    if scale == 1:
        stopwatch.about("")("--help")


def baskets(stopwatch, scale):
    for size, name, lines, items in (
        ("50,000 invoice lines", "busy", 50_000 * scale, 2000),
        ("2,000 catalogue items", "stocked", 50_000, 2000 * scale),
    ):
        time, data, catalogue = stopwatch.about(size), f"{name}.csv", f"{name}-items.csv"
        write_invoices(stopwatch.folder / data, lines, items)
        write_catalogue(stopwatch.folder / catalogue, items)
        choices = f"--item barcode --weekday date --catalogue {catalogue} --categories"
        time("task init --basket", f"invoice {choices} {data}", out=f"{name}.toml")
        time("simulate", f"--task {name}.toml --data {data} --epsilon 8 --devices 3 --out {name}")
        time("recommend", f"--model {name} --catalogue {catalogue} {barcode(1)}")
        stopwatch.covey(f"enrol device {name} --dir {name}-board")
        time("device import", f"--dir {name}-board --task {name}.toml {data}")


def recordings(stopwatch, scale):
    folder = stopwatch.folder
    with made_up(REQUEST, 20_000 * scale, 20_000 * scale) as (capture, _):
        time = stopwatch.about("100,000 packets")
        time("flows", str(capture))
        time("detect", f"--model network {capture}")
    time = stopwatch.about("A 5-minute flight")
    (folder / "flight.tlog").write_bytes(tlog(Vehicle(300 * scale).frames()))
    time("readings", "flight.tlog")
    time("simulate", "--task flight --data flight.tlog --devices 2 --epsilon 100 --out flight")
    time("detect", "--model flight flight.tlog")
    image = make_image(folder / "vendor.img", TRIXIE, 48 * MIB * scale)
    (folder / "id.pub").write_text(public_key())
    board = "--hostname drone-1 --ssh-key id.pub --to card.img"
    stopwatch.about("A 48 MiB image")("flash", f"vendor.img --checksum {sha256(image)} {board}")
