"""Packs a model's integers into one bit string, with the minimum width for each field."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from mcdist.model.quantization.quantizer import Quantizer

MAX_FIELD_WIDTH = 24  # so that a value and the rest of a byte fit 32 bits

# What turns one value into features: a quantizer, a count of one-hot categories, or a table of
# each category's level, whose last entry is for a missing or unknown category.
PackedInput = Quantizer | int | bytes


@dataclass(frozen=True)
class BitField:
    """A value is `minimum` + (its `width` bits << `shift`). A constant field has width 0."""

    minimum: int
    shift: int
    width: int

    @classmethod
    def from_values(cls, values: np.ndarray) -> Self:
        offsets = values - values.min()
        used = int(np.bitwise_or.reduce(offsets))
        shift = max((used & -used).bit_length() - 1, 0)
        width = (int(offsets.max()) >> shift).bit_length()
        assert width <= MAX_FIELD_WIDTH
        return cls(int(values.min()), shift, width)


class BitPacker:
    """Writes values least significant bit first, in the order in which they are added."""

    def __init__(self) -> None:
        self._runs: list[tuple[str, np.ndarray]] = []

    def add_values(self, name: str, values: Sequence[int] | np.ndarray) -> None:
        if len(values):
            self._runs.append((name, np.array(values, np.int64)))

    def add_columns(self, quantizers: Sequence[PackedInput]) -> None:
        """Add all but the tables."""
        for quantizer in quantizers:
            if isinstance(quantizer, bytes):
                continue
            self.add_values("categories", [0 if isinstance(quantizer, Quantizer) else quantizer])
            if isinstance(quantizer, Quantizer):
                self.add_values("extras", [len(quantizer.extras)])
                for part in quantizer.parts:
                    self.add_values("exponent", [part.exponent])
                    self.add_values("origin", [part.origin])
                    self.add_values("input_multiplier", [part.multiplier])

    def add_tables(self, quantizers: Sequence[PackedInput]) -> None:
        for table in quantizers:
            if isinstance(table, bytes):
                self.add_values("level", np.frombuffer(table, np.uint8))

    @property
    def bit_count(self) -> int:
        fields = self.fields
        return sum(len(values) * fields[name].width for name, values in self._runs)

    @property
    def byte_count(self) -> int:
        """The length of `data`."""
        return max(1, -(-self.bit_count // 8))

    @property
    def fields(self) -> dict[str, BitField]:
        runs_by_name: dict[str, list[np.ndarray]] = {}
        for name, values in self._runs:
            runs_by_name.setdefault(name, []).append(values)
        return {
            name: BitField.from_values(np.concatenate(runs)) for name, runs in runs_by_name.items()
        }

    @property
    def bits(self) -> np.ndarray:
        fields, parts = self.fields, []
        for name, values in self._runs:
            field = fields[name]
            codes = (values - field.minimum) >> field.shift
            parts.append((codes[:, None] >> np.arange(field.width) & 1).astype(np.uint8).ravel())
        return np.concatenate(parts)

    @property
    def data(self) -> bytes:
        """At least one byte, since C has no empty arrays."""
        return np.packbits(self.bits, bitorder="little").tobytes() or b"\0"
