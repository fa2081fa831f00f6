"""Records as the dense rows that a PyTorch model reads."""

import numpy as np
from msgspec.structs import replace

from covey_models.tasks.encoder import Encoder, warp
from covey_models.tasks.schema import Number


def covey_rows(task, records):
    rows = np.empty((len(records), task.shape.inputs), np.float32)
    Encoder(task).encode(records).fill(rows.T, 0)
    return rows


def usual_rows(task, train, records):
    """Standardised numbers, logged where the task says so, and one-hot categories.

    The means and deviations are those of `train`, and the peer is not charged for them.
    """
    plain = replace(task, crosses=())
    encoder, encoded, columns = Encoder(plain), covey_rows(plain, records), []
    for index, column in enumerate(task.columns):
        if isinstance(column, Number) and column.range:
            known, values = (warp(part.values[index], column.log) for part in (train, records))
            columns.append(np.nan_to_num((values - np.nanmean(known)) / np.nanstd(known)))
        else:
            columns.append(encoded[:, encoder.inputs_of(index)])
    return np.column_stack(columns).astype(np.float32)
