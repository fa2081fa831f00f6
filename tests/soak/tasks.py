"""What the soak's devices sense and learn. Most inputs are never lit, so they carry pure noise."""

import numpy as np
from msgspec.structs import replace

from covey_models.learning.packing import pack_floats
from covey_models.model import Model
from covey_models.records import Records
from covey_models.tasks.loading import revalidate
from covey_models.tasks.schema import Category, Label, Network, Number, Task

CLASSES = ("normal", *(f"attack{number}" for number in range(1, 8)))
IMPORTED_ROWS = 300


def _classifier(name):
    kinds = Category(f"{name}_kind", (*CLASSES, *(f"unused{number}" for number in range(72))))
    label = Label("label", dict.fromkeys(CLASSES, ()), "normal")
    columns = (kinds, Number("serial", (0, 1e6), bins=(2,)))
    return revalidate(Task(1, name, "classify", label, columns, model=Network(())))


STOCK, PROBE = _classifier("stock"), _classifier("probe")
ODD = revalidate(replace(PROBE, name="odd", kind="anomaly", label=None, source="probe"))
STRANGE = revalidate(replace(STOCK, name="strange", kind="anomaly"))


def rows_from(first, task):
    kinds = np.random.default_rng(first).integers(len(CLASSES), size=IMPORTED_ROWS)
    values = np.array([kinds, first + np.arange(IMPORTED_ROWS)], np.float64)
    return Records(values, kinds * (task.kind == "classify"))


def detector():
    """It takes each record of the probe for what it says that it is."""
    weights = np.zeros(PROBE.shape.layers[0])
    # The serial number's three inputs come first.
    np.fill_diagonal(weights[:, 3:], 50)
    return Model(PROBE, 1, pack_floats(weights.ravel()))
