"""A ReLU network with a softmax output, on one flat float32 buffer of weights.

Activations are feature-major, (features, records), and each layer's input ends in a constant row,
so a bias is one more weight column. With a skip path the last layer reads the last hidden layer
and the inputs side by side.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from covey_models.arrays import Doubles, Floats, Integers, aligned_floats

Norm = Literal[1, 2]

# Added to each squared norm, so that underflow can never hide a large gradient from the clip.
_UNDERFLOW_GUARD = np.float32(1e-30)
# Past this, a clipping factor would be too small for float32 to hold exactly enough.
_LARGEST_NORM = np.float32(1e30)
# For a layer with few outputs, OpenBLAS spends most of a product on copying the transposed inputs,
# unless the result is small. It is quicker to transpose the errors.
_NARROW, _SMALL = 32, 1200


@dataclass(frozen=True)
class Shape:
    inputs: int
    hidden: tuple[int, ...]
    classes: int
    skip: bool

    @property
    def skips(self) -> bool:
        return self.skip and bool(self.hidden)

    @functools.cached_property
    def layers(self) -> list[tuple[int, int]]:
        """Each layer's (outputs, inputs + 1)."""
        reads = [self.inputs, *self.hidden]
        reads[-1] += self.inputs if self.skips else 0
        return [(n, read + 1) for n, read in zip((*self.hidden, self.classes), reads, strict=True)]

    @functools.cached_property
    def size(self) -> int:
        return sum(rows * columns for rows, columns in self.layers)

    def split(self, flat: Floats) -> list[Floats]:
        """Each layer's matrix, as a view of `flat`."""
        matrices, start = [], 0
        for rows, columns in self.layers:
            matrices.append(flat[start : start + rows * columns].reshape(rows, columns))
            start += rows * columns
        return matrices

    def rescale_inputs(self, flat: Floats, scale: Floats) -> Floats:
        """Weights that give on raw inputs what `flat` gives on inputs multiplied by `scale`."""
        result = flat.copy()
        layers = self.split(result)
        for matrix in (layers[0], layers[-1]) if self.skips else (layers[0],):
            matrix[:, -len(scale) :] *= scale
        return result


def initial_weights(shape: Shape, normal: Doubles) -> Floats:
    """He initialisation from standard normal draws. The output layer starts at zero."""
    flat = normal.astype(np.float32)
    *hidden, output = shape.split(flat)
    for matrix in hidden:
        matrix *= np.float32(np.sqrt(2 / matrix.shape[1]))
        matrix[:, -1] = 0
    output[:] = 0
    return flat


class Workspace:
    """Buffers for passes over blocks of `width` records. `weights` is read live, not copied."""

    def __init__(self, shape: Shape, weights: Floats, width: int) -> None:
        self._layers, self._skips = shape.split(weights), shape.skips
        self.gradient: Floats = aligned_floats(1, shape.size, 0)[0]
        self._gradients = shape.split(self.gradient)
        self._reads = [aligned_floats(columns, width, 1) for _, columns in shape.layers]
        if shape.skips:
            self._reads[0] = self._reads[-1][shape.hidden[-1] :]
        self.inputs_and_constant = self._reads[0]
        self.inputs = self._reads[0][:-1]
        self._hidden = [read[:n] for read, n in zip(self._reads[1:], shape.hidden, strict=True)]
        self._errors = [aligned_floats(rows, width, 0) for rows, _ in shape.layers]
        self._backward = [m[:, :n].T for m, n in zip(self._layers[1:], shape.hidden, strict=True)]
        # Against an array rather than a scalar, np.maximum takes its vectorised path.
        self._zeros = aligned_floats(max(shape.hidden, default=0), width, 0)
        self._records = np.arange(width)

    def forward(self) -> Floats:
        """Class probabilities, (classes, width), for what is in `inputs`."""
        for matrix, read, hidden in zip(self._layers, self._reads, self._hidden, strict=False):
            np.matmul(matrix, read, out=hidden)
            np.maximum(hidden, self._zeros[: len(hidden)], out=hidden)
        output = np.matmul(self._layers[-1], self._reads[-1], out=self._errors[-1])
        output -= np.maximum.reduce(output)
        np.exp(output, out=output)
        output /= np.add.reduce(output)
        return output

    def backward(self, labels: Integers, first: int = 0, reserved: Floats | None = None) -> None:
        """Back-propagate the cross-entropy loss.

        Only columns with a label, from `first`, count. `reserved`, (classes, width), is probability
        that the target gives to some classes whatever the label; the label gets the rest.
        """
        error, last = self.forward(), first + len(labels)
        if reserved is None:
            error[labels, self._records[first:last]] -= 1
        else:
            error -= reserved
            error[labels, self._records[first:last]] -= 1 - np.add.reduce(reserved)[first:last]
        if len(labels) < len(self._records):
            error[:, :first] = error[:, last:] = 0
        for index in reversed(range(len(self._hidden))):
            error = np.matmul(self._backward[index], error, out=self._errors[index])
            error *= self._hidden[index] > 0

    def clip(self, max_grad_norm: float, norm: Norm, inputs: Sequence[Floats] = ()) -> None:
        """Scale each record's errors so that its whole gradient has at most the given norm.

        A layer's gradient for one record is the outer product of its error and its input, and the
        norm of an outer product is the product of the norms (Goodfellow 2015, arXiv:1510.01799).
        `inputs` may give the inputs and their constant in parts, with the zeros left out.
        """
        parts = [powered_norms(part, norm) for part in inputs or [self.inputs_and_constant]]
        first = sum(parts[1:], parts[0])
        reads = [first, *(powered_norms(hidden, norm) for hidden in self._hidden)]
        for read in reads[1:]:
            read += first if self._skips and read is reads[-1] else 1
        total = np.zeros(len(self._records), np.float32)
        for error, read in zip(self._errors, reads, strict=True):
            total += (powered_norms(error, norm) + _UNDERFLOW_GUARD) * (read + _UNDERFLOW_GUARD)
        sizes = np.sqrt(total) if norm == 2 else total
        factors = np.float32(max_grad_norm) / np.maximum(sizes, np.float32(max_grad_norm))
        overflowed = ~(total < _LARGEST_NORM)
        if overflowed.any():
            # Zero times infinity is NaN, which would betray the record: leave it out instead.
            factors[overflowed] = 0
            for buffer in (*self._errors, *self._hidden, self.inputs):
                buffer[:, overflowed] = 0
        for error in self._errors:
            error *= factors

    def factors(self) -> list[Floats]:
        """The errors and activations whose products make up each record's gradient."""
        return [*self._errors, *self._reads]

    def sum_gradients(self) -> Floats:
        """The block's gradient, summed over its records, as a flat buffer that is reused."""
        for error, read, gradient in zip(self._errors, self._reads, self._gradients, strict=True):
            if len(error) <= _NARROW and gradient.size > _SMALL:
                gradient[:] = (read @ error.T.copy()).T
            else:
                np.matmul(error, read.T, out=gradient)
        return self.gradient


def powered_norms(block: Floats, norm: Norm) -> Floats:
    """Each column's L1 norm, or its L2 norm squared."""
    sums: Floats = np.einsum("ij,ij->j", block, block) if norm == 2 else np.abs(block).sum(axis=0)
    return sums
