"""The Python API. Times are of the calls alone; memory is that of the whole process."""

import sys

from benchmarks.commands.generated import barcode, write_catalogue, write_invoices, write_table

_PROGRAM = """
import covey, csv, time
{}
began = time.perf_counter(), time.process_time()
{}
print(time.perf_counter() - began[0], time.process_time() - began[1])
"""


def calls(stopwatch, scale):
    folder = stopwatch.folder

    def time(name, size, setup, call):
        usage = stopwatch.run(sys.executable, "-c", _PROGRAM.format(setup, call))
        seconds, cpu_seconds = map(float, (folder / "output").read_text().split())
        stopwatch.results[f"`{name}`", size] = usage._replace(
            seconds=seconds, cpu_seconds=cpu_seconds
        )

    size, detector = "20,000 rows", "detector = covey.Detector('odd')"
    write_table(folder / "rows.csv", 20_000 * scale, 20)
    stopwatch.covey("task init rows.csv --label label --anomaly", out="odd.toml")
    time("simulate().save()", size, "", "covey.simulate('odd.toml', 'rows.csv').save('odd')")
    time("Detector.detect_file", size, detector, "list(detector.detect_file('rows.csv'))")
    time("Detector.calibrate", size, detector, "detector.calibrate('rows.csv')")
    rows = "csv.DictReader(open('rows.csv'))"
    time("Detector.detect", f"{size} of text", detector, f"detector.detect({rows})")

    write_invoices(folder / "sales.csv", 50_000, 2000 * scale)
    write_catalogue(folder / "items.csv", 2000 * scale)
    stopwatch.covey("simulate --task cart --data sales.csv --epsilon 8 --devices 3 --out shop")
    recommender = "shop = covey.Recommender('shop', catalogue='items.csv')"
    time("Recommender()", "2,000 catalogue items", "covey.Recommender", recommender)
    again = f"for _ in range({1000 * scale}): shop.recommend([{barcode(1)}])"
    time("Recommender.recommend", "1,000 baskets", recommender, again)
