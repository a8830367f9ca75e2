"""Serialise a search state as JSON and three flat arrays, so that a run holds no pickle."""

import math
from typing import Any

import numpy as np

from mcdist.runtime.record import LabelledArray
from mcdist.serialization import from_json, to_json

_DTYPES = ("float32", "float64", "int64")


def pack_state(state: Any) -> tuple[Any, dict[str, LabelledArray]]:
    chunks: dict[str, list[np.ndarray]] = {dtype: [np.zeros(0, dtype)] for dtype in _DTYPES}
    sizes = dict.fromkeys(_DTYPES, 0)

    def store_array(array: np.ndarray) -> dict[str, Any]:
        dtype = array.dtype.name
        chunks[dtype].append(array.ravel())
        sizes[dtype] += array.size
        return {"array": dtype, "start": sizes[dtype] - array.size, "shape": list(array.shape)}

    tree = to_json(state, store_array)
    return tree, {
        f"state_{dtype}": LabelledArray((f"state_{dtype}_index",), np.concatenate(arrays))
        for dtype, arrays in chunks.items()
    }


def unpack_state(tree: Any, arrays: dict[str, LabelledArray]) -> Any:
    def load_array(reference: dict[str, Any]) -> np.ndarray:
        buffer = arrays[f"state_{reference['array']}"].values[reference["start"] :]
        return buffer[: math.prod(reference["shape"])].reshape(reference["shape"]).copy()

    return from_json(tree, load_array)
