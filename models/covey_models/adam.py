"""Adam with decoupled weight decay (Loshchilov and Hutter 2019), in place on flat buffers."""

import math

import numpy as np

from covey_models.arrays import Floats, aligned_floats

_EPSILON = 1e-8


class Adam:
    """Keeps both moments without their (1 − β) factors, which saves two passes a step."""

    def __init__(self, size: int, beta1: float = 0.9, beta2: float = 0.999) -> None:
        rows = aligned_floats(3, -(-size // 16) * 16, 0)[:, :size]
        self.moments = rows[:2]
        self.steps = 0
        self._first, self._second, self._scratch = rows
        self._beta1, self._beta2 = beta1, beta2

    def step(
        self, weights: Floats, gradient: Floats, rate: float | Floats, weight_decay: float = 0.0
    ) -> None:
        first, second, scratch = self._first, self._second, self._scratch
        self.steps += 1
        first *= self._beta1
        first += gradient
        second *= self._beta2
        second += np.square(gradient, out=scratch)
        first_factor = (1 - self._beta1) / (1 - self._beta1**self.steps)
        second_factor = math.sqrt((1 - self._beta2) / (1 - self._beta2**self.steps))
        np.sqrt(second, out=scratch)
        scratch += _EPSILON / second_factor
        np.divide(first, scratch, out=scratch)
        scratch *= rate * (first_factor / second_factor)
        if weight_decay:
            weights *= 1 - rate * weight_decay
        weights -= scratch
