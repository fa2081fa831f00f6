"""Scoring on LiteRT where it is installed, and on NumPy otherwise.

LiteRT's forerunner, tflite-runtime, is passed over: it imports beside NumPy 2, but cannot run.
"""

import importlib
import warnings
from typing import Any

import numpy as np

from covey_models.arrays import Floats
from covey_models.model import SCORING_BLOCK, Model
from covey_models.model_file import to_tflite
from covey_models.tasks.examples import Examples

_PACKAGE = "ai_edge_litert"
# LiteRT starts sooner, but BLAS gets through a long table twice as fast.
_MOST_ON_LITERT = 2048


class Runtime:
    def __init__(self, model: Model) -> None:
        self.name = "numpy"
        self._model = model
        self._interpreter: Any = None
        self._block = np.empty((0, 0), np.float32)
        try:
            with warnings.catch_warnings():
                # LiteRT gives notice that it will drop Python 3.10.
                warnings.simplefilter("ignore", FutureWarning)
                litert = importlib.import_module(f"{_PACKAGE}.interpreter")
        except ImportError:
            return
        # Exported afresh from checked weights, so a damaged file never reaches native code.
        self._interpreter = litert.Interpreter(
            model_content=to_tflite(model),
            num_threads=1,
            experimental_op_resolver_type=litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._output = self._interpreter.get_output_details()[0]["index"]
        self.name = _PACKAGE

    def outputs(self, examples: Examples) -> Floats:
        """As `Model.outputs`."""
        interpreter, count = self._interpreter, len(examples)
        if interpreter is None or not 0 < count <= _MOST_ON_LITERT:
            return self._model.outputs(examples)
        rows = min(SCORING_BLOCK, count)
        if rows != len(self._block):
            self._block = np.empty((rows, self._model.task.shape.inputs), np.float32)
            interpreter.resize_tensor_input(self._input, self._block.shape)
            interpreter.allocate_tensors()
        result = np.empty((count, self._model.width), np.float32)
        for start in range(0, count, rows):
            filled = examples.fill(self._block.T, start)
            interpreter.set_tensor(self._input, self._block)
            interpreter.invoke()
            result[start : start + filled] = interpreter.get_tensor(self._output)[:filled]
        return result.T
