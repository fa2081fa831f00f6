"""Made-up tables, invoices and catalogues of any size."""

import numpy as np

_BLOCK = 20_000
# Roughly as in published intrusion sets: many counters and rates, most of them often zero.
MIXED = ("count", "word", "rate", "flag", "count", "rate", "real", "flag", "rate", "count")
NUMERIC = ("real",)


def _cells(kind, attack, rng):
    size = rng.lognormal(2 + attack * rng.uniform(), 1.5)
    busy = rng.random(len(attack)) < 0.3 + 0.2 * attack
    match kind:
        case "real":
            return size.round(3)
        case "count":
            return (size * busy).astype(int)
        case "rate":
            return (busy * size / (10 + size)).round(2)
        case "flag":
            return busy.astype(int)
    return np.array([f"service_{n}" for n in range(40)])[np.minimum(size / 2, 39).astype(int)]


def write_table(path, rows, columns, kinds=MIXED, seed=0):
    rng = np.random.default_rng(seed)
    kinds = [kinds[n % len(kinds)] for n in range(columns)]
    with path.open("w") as file:
        print(*(f"{kind}{n}" for n, kind in enumerate(kinds)), "label", sep=",", file=file)
        for start in range(0, rows, _BLOCK):
            attack = rng.random(min(_BLOCK, rows - start)) < 0.4
            cells = [map(str, _cells(kind, attack, rng).tolist()) for kind in kinds]
            cells.append(np.where(attack, "attack\n", "normal\n").tolist())
            file.writelines(map(",".join, zip(*cells, strict=True)))


def barcode(item):
    return str(4_000_000_000_000 + item)


def write_catalogue(path, items):
    rows = (f"{barcode(n)},Product {n} of make {n % 97},Aisle {n % 40}\n" for n in range(items))
    path.write_text("barcode,name,category\n" + "".join(rows))


def write_invoices(path, lines, items):
    """About ten lines an invoice, with items near one another more often together."""
    rng = np.random.default_rng(0)
    invoices = np.sort(rng.integers(lines // 10, size=lines))
    bought = (invoices % 20 * 15 + rng.zipf(1.3, lines)) % items
    rows = (
        f"{bill},{barcode(item)},{1 + item % 3},2026-{1 + bill % 12:02}-{1 + bill % 28:02}\n"
        for bill, item in zip(invoices.tolist(), bought.tolist(), strict=True)
    )
    path.write_text("invoice,barcode,quantity,date\n" + "".join(rows))
