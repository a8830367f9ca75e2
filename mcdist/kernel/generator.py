"""Uniform weight vectors, each a pure function of (seed, stream, index).

The generator is Philox4x32-7 (Salmon et al. 2011). Draws are stored contiguously in groups of 64,
filled 32 numbers at a time from eight counters. A counter is (stream's low half, index in the
group, group's low half, group's high half), and the key is (seed, stream's high half).
"""

import numpy as np
from llvmlite import ir

from mcdist.kernel.compiling import jit_entry, jit_inner
from mcdist.kernel.lanes import F32, I32, I64, Lanes, Memory, Variable, emit_loop
from mcdist.kernel.pointers import define_intrinsic

GROUP_SIZE = 64
REGION_PADDING = 32  # a region repeats this many leading entries, so a vector may span two draws
_LOW_HALF = 0xFFFFFFFF
_ROUNDS, _EARLY_ROUNDS = 7, 4


def run_philox(
    counter: list[Lanes], key: list[Lanes], rounds: range = range(_ROUNDS)
) -> list[Lanes]:
    """Apply `rounds` to `counter` under `key`. Each word is the low half of a 64-bit lane."""
    a, b, c, d = counter
    for index in rounds:
        first, second = (a & _LOW_HALF) * 0xD2511F53, (c & _LOW_HALF) * 0xCD9E8D57
        a = (second >> 32) ^ (b ^ (key[0] + index * 0x9E3779B9))
        c = (first >> 32) ^ (d ^ (key[1] + index * 0xBB67AE85))
        b, d = second, first
    return [a, b, c, d]


@define_intrinsic
def _fill_group(
    out: Lanes, region: Lanes, size: Lanes, seed: Lanes, stream: Lanes, group: Lanes
) -> None:
    """Software-pipelined: each iteration finishes one counter's rounds and starts the next's."""
    builder, key = out.builder, [seed, stream >> 32]
    indices = Variable(Lanes(builder, ir.VectorType(I64, 8)(list(range(8)))))
    first, *rest = (indices.get().coerce(word) for word in (stream, group, group >> 32))

    def start_rounds() -> list[Lanes]:
        counter = [first, indices.get(), *rest]  # the early rounds are mostly loop-invariant
        indices.set(counter[1] + 8)
        return run_philox(counter, key, range(_EARLY_ROUNDS))

    halfway = [Variable(word) for word in start_rounds()]
    weight, stride = Variable(size.coerce(0)), size.coerce(REGION_PADDING) % size
    for step in emit_loop(builder, size * (GROUP_SIZE // 32)):
        a, b, c, d = run_philox(
            [word.get() for word in halfway], key, range(_EARLY_ROUNDS, _ROUNDS)
        )
        for word, new in zip(halfway, start_rounds(), strict=True):
            word.set(new)
        for half, pair in enumerate([(a, b), (c, d)]):
            even, odd = (word.cast("bitcast", I32, 16) for word in pair)
            bits = even.shuffle([lane + 15 * (lane % 2) for lane in range(16)], odd)
            unit = bits.cast("sitofp", F32) * 2.0**-31
            bounds = Memory.from_address(region) + weight.get() + 16 * half
            values = unit.fma(bounds.load(size + REGION_PADDING, 16), bounds.load(0, 16))
            Memory.from_address(out).store(step * 32 + 16 * half, values)
        next_weight = weight.get() + stride
        weight.set(next_weight - (size & (size - 1 - next_weight).signed_shift(63)))  # modulo size


@jit_inner
def draw_group(out: int, region: np.ndarray, seed: int, stream: int, group: int) -> None:
    """Write draws 64 * `group` to 64 * `group` + 63 in `region` to the address `out`."""
    _fill_group(out, region.ctypes.data, region.shape[1] - REGION_PADDING, seed, stream, group)


def make_region(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return the centres and half-widths of the box from `low` to `high`, as two padded rows.

    Half-widths are rounded down, so that no draw leaves the box.
    """
    low, high = (np.float32(end).astype(float) for end in (low, high))
    centre = ((low + high) / 2).astype(np.float32)
    half_width = np.minimum(centre - low, high - centre).astype(np.float32)
    exact_width = half_width.astype(float)
    is_too_wide = (centre - exact_width < low) | (centre + exact_width > high)
    half_width = np.where(is_too_wide, np.nextafter(half_width, np.float32(0)), half_width)
    rows = np.array([centre, half_width])
    return np.ascontiguousarray(rows[:, np.arange(len(centre) + REGION_PADDING) % len(centre)])


@jit_entry("void(f4[:, ::1], i8, i8, i8[::1], f4[:, ::1], f4[:, ::1])")
def _fill_draws(
    region: np.ndarray,
    seed: int,
    stream: int,
    indices: np.ndarray,
    group: np.ndarray,
    out: np.ndarray,
) -> None:
    for row, index in enumerate(indices):
        if row == 0 or index // GROUP_SIZE != indices[row - 1] // GROUP_SIZE:
            draw_group(group.ctypes.data, region, seed, stream, index // GROUP_SIZE)
        for weight in range(out.shape[1]):
            out[row, weight] = group[index % GROUP_SIZE, weight]


def generate_draws(region: np.ndarray, seed: int, stream: int, indices: np.ndarray) -> np.ndarray:
    """Return the draws in `region` at `indices`, with shape (len(indices), weight count)."""
    size = region.shape[1] - REGION_PADDING
    out = np.empty((len(indices), size), np.float32)
    group = np.empty((GROUP_SIZE, size), np.float32)
    _fill_draws(region, seed, stream, np.array(indices, np.int64), group, out)
    return out
