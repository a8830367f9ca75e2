"""Maps a column's values to a few bits, without division or overflow."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from mcdist.serialization import stored

MAX_EXPONENT = 26
ORIGIN_BITS = 3  # a range starts at a multiple of an eighth of 2**exponent
INT32 = np.iinfo(np.int32)

_MAX_ORIGIN = 2**22
_MAX_EXACT_DECIMALS = 6  # a column with at most this many keeps its decimals
_FINE_SPAN = 2**14  # the fixed-point range of a column with more decimals
_MAX_DECIMALS = 300


@stored("quantizer")
@dataclass(frozen=True)
class Quantizer:
    """A uniform quantizer of fixed-point values, which are value * 10**`decimals`, rounded.

    Its 2**`bits` levels span 2**`exponent` * 16 / `multiplier` such values from `low`.
    Values beyond that range get the first or the last level.
    """

    bits: Annotated[int, "bits"]
    decimals: Annotated[int, "decimals"]
    origin: Annotated[int, "origin"]
    exponent: Annotated[int, "exponent"]
    multiplier: Annotated[int, "gain"]
    # Other quantizers with the same `decimals`, each of which gives one more feature.
    extras: Annotated[tuple["Quantizer", ...], "extras"] = ()

    @classmethod
    def from_range(cls, low: int, high: int, bits: int, decimals: int) -> Self:
        """Return a quantizer whose levels span the fixed-point values from `low` to `high`."""
        exponent = (max(high - low, 2) - 1).bit_length() - 1
        while True:
            origin_shift = max(exponent - ORIGIN_BITS, 0)
            origin = low >> origin_shift
            span = max(high - (origin << origin_shift), 2)  # a flag gets a category's level
            if span <= 2 << exponent and abs(origin) < _MAX_ORIGIN:
                return cls(bits, decimals, origin, exponent, min((16 << exponent) // span, 15))
            exponent += 1

    @property
    def parts(self) -> tuple["Quantizer", ...]:
        """One quantizer for each of the column's features."""
        return (self, *self.extras)

    @property
    def low(self) -> int:
        return self.origin << max(self.exponent - ORIGIN_BITS, 0)

    def to_fixed_point(self, values: np.ndarray) -> np.ndarray:
        return to_fixed_point(values, self.decimals)

    def compute_levels(self, values: np.ndarray) -> np.ndarray:
        offsets = (self.to_fixed_point(values) - self.low).clip(0, 2 << self.exponent)
        scaled = (offsets << (MAX_EXPONENT - self.exponent)) * self.multiplier
        return np.minimum(scaled >> (MAX_EXPONENT + 4 - self.bits), 2**self.bits - 1)


def find_central_range(ordered: np.ndarray, bits: int) -> np.ndarray:
    """Return the (low, high) of sorted `ordered`. Fewer `bits` exclude more of the tails."""
    tail = int(len(ordered) * max(0.005, 0.25 / 2**bits))
    ends = ordered[[tail, -1 - tail]]
    return ends if ends[0] < ends[1] else ordered[[0, -1]]


def get_category_level(bits: int) -> int:
    """Return the indicator value of a row's category, for features of `bits` bits."""
    return 2 ** (bits - 1)


def get_power_of_ten(decimals: int) -> float:
    """Return 10**`decimals` by parsing, since `pow` differs between systems."""
    return float(f"1e{decimals}")


@np.errstate(over="ignore")
def to_fixed_point(values: np.ndarray, decimals: int) -> np.ndarray:
    """Return `values` * 10**`decimals`, rounded half to even and saturated to 32 bits."""
    return np.rint(values * get_power_of_ten(decimals)).clip(INT32.min, INT32.max).astype(np.int64)


@np.errstate(over="ignore", invalid="ignore")
def choose_decimals(ordered: np.ndarray, fine_span: int = _FINE_SPAN) -> int:
    """Return the decimals of sorted `ordered` if they are few, or enough to span `fine_span`."""
    half_span = float(ordered[-1] / 2 - ordered[0] / 2)
    largest = float(abs(ordered[[0, -1]]).max())

    def is_exact(decimals: int) -> bool:
        scaled = ordered * get_power_of_ten(decimals)
        tolerance = np.minimum(2e-7 * abs(scaled), 0.1)  # for values that have been a float32
        is_integer = abs(scaled - np.rint(scaled)) <= tolerance
        return bool(is_integer.all()) and (scaled[-1] - scaled[0] > 0.5 or not half_span)

    decimals = next(filter(is_exact, range(_MAX_EXACT_DECIMALS + 1)), None)
    if decimals is None:
        size = half_span or largest
        enough = (n for n in range(_MAX_DECIMALS) if size * get_power_of_ten(n) >= fine_span)
        decimals = next(enough, _MAX_DECIMALS)
    while largest * (factor := get_power_of_ten(decimals)) > 2**30 or half_span * factor > 2**25:
        decimals -= 1
    return decimals
