import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from mcdist.kernel.generator import generate_draws, make_region, run_philox
from mcdist.kernel.lanes import I64, Memory
from mcdist.kernel.pointers import define_intrinsic

# Random123's known answers for Philox4x32-7: counter, key, output.
PUBLISHED = [
    ([0] * 4, [0] * 2, [0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48]),
    ([0xFFFFFFFF] * 4, [0xFFFFFFFF] * 2, [0x5207DDC2, 0x45165E59, 0x4D8EE751, 0x8C52F662]),
    (
        [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344],
        [0xA4093822, 0x299F31D0],
        [0x4DFCCABA, 0x190A87F0, 0xC47362BA, 0xB6B5242A],
    ),
]


@define_intrinsic
def _emit_philox(address):
    state = Memory.from_address(address, I64)
    counter = [state.load(index).broadcast(8) for index in range(4)]
    for index, word in enumerate(run_philox(counter, [state.load(4), state.load(5)])):
        state.store(index, word.shuffle([7]) & 0xFFFFFFFF)


@numba.njit
def compute_philox(state):
    _emit_philox(state.ctypes.data)
    return state[:4]


def make_unit_region(size):
    return make_region(-np.ones(size), np.ones(size))


@pytest.mark.parametrize(("counter", "key", "expected"), PUBLISHED)
def test_philox_matches_published_vectors(counter, key, expected):
    assert compute_philox(np.array(counter + key)).tolist() == expected


@given(st.integers(1, 70), st.integers(0, 2**32 - 1), st.integers(0, 2**60), st.integers(0, 2**62))
def test_draw_is_documented_function_of_seed_stream_and_index(size, seed, stream, index):
    expected = []
    for weight in range(size):
        step, lane = divmod(index % 64 * size + weight, 32)
        counter = [stream % 2**32, step * 8 + lane % 16 // 2, index // 64 % 2**32, index >> 38]
        word = compute_philox(np.array([*counter, seed, stream >> 32]))[lane // 16 * 2 + lane % 2]
        expected.append(np.float32(np.uint32(word).view(np.int32)) / 2**31)
    assert generate_draws(make_unit_region(size), seed, stream, [index])[0].tolist() == expected


def test_draws_are_uniform_and_independent_within_bounds():
    low, high = np.array([-5, 0, 100.0]), np.array([-4, 1e-3, 300.0])
    region = make_region(low, high)
    fractions = (generate_draws(region, 1, 0, np.arange(50_000)) - low) / (high - low)
    assert all(stats.kstest(column, "uniform").pvalue > 1e-3 for column in fractions.T)
    neighbours = np.c_[fractions[1:], fractions[:-1]]
    assert abs(np.corrcoef(neighbours.T) - np.eye(6)).max() < 0.02


@given(st.floats(-1e6, 1e6, width=32), st.floats(2**-20, 1e6, width=32))
def test_region_lies_within_box(low, width):
    high = float(np.float32(low + width))
    centre, half_width = make_region(np.array([low]), np.array([high]))[:, 0].astype(float)
    assert low <= centre - half_width and centre + half_width <= high
