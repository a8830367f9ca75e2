"""Dataclasses as NumPy records, which is how compiled code receives a configuration."""

import dataclasses
from typing import Any

import numpy as np

Buffer = Any  # an array before `pack_record`, and its address in compiled code


def create_record_type(dataclass: type) -> np.dtype:
    """Return a record type with float64 for the float fields of `dataclass`, else int64."""
    fields = dataclasses.fields(dataclass)
    return np.dtype([(field.name, "f8" if field.type is float else "i8") for field in fields])


def pack_record(instance: Any, record_type: np.dtype) -> np.ndarray:
    """Return `instance` as one record. An array becomes its address, and None becomes 0.

    The caller must keep `instance` alive while the record is in use.
    """
    values = (
        value.ctypes.data if isinstance(value, np.ndarray) else value or 0
        for value in vars(instance).values()
    )
    return np.array([tuple(values)], record_type)
