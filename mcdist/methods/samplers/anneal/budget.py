"""How many rows and sweeps a chain gets, and which shapes fit in a number of bytes."""

import bisect
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from mcdist.methods.samplers.anneal.chain import AnnealChainConfig
from mcdist.methods.samplers.anneal.tuning import AnnealTuning, CoolingSchedule
from mcdist.methods.samplers.problem_size import ProblemSize
from mcdist.serialization import stored

DEFAULT_UNITS = 16
_SEGMENT_SECONDS = 0.1
_DEFAULT_BITS = (2, 3, 4, 6)
_MAX_UNITS = 96  # more gain little accuracy for their time


@stored("anneal.shape")
@dataclass(frozen=True)
class ModelShape:
    units: Annotated[int, "units"]
    bits: Annotated[int, "bits"]
    max_bytes: Annotated[int, "bytes"]  # of the complete model


def list_fitting_shapes(
    max_bytes: int,
    count_bytes: Callable[[int, int], float],
    units: int | None,
    bits: int | None,
    is_cascade: bool,
) -> list[ModelShape]:
    """Return the widest network for each bit width, some narrower ones, and one without units.

    `count_bytes` takes units and bits. `units` and `bits` are fixed unless they are None. A
    cascade's nodes are packed with one bit width, so only their units differ.
    """

    def maximize_bits(count: int) -> list[tuple[int, int]]:
        widths = [bits] if bits else range(2, 9)
        return [(count, width) for width in widths if count_bytes(count, width) <= max_bytes][-1:]

    def maximize_units(width: int) -> int:
        counts = range(1, _MAX_UNITS + 1)
        return bisect.bisect(counts, float(max_bytes), key=lambda count: count_bytes(count, width))

    if units is not None:
        pairs = maximize_bits(units)
    else:
        counts = {width: maximize_units(width) for width in ([bits] if bits else _DEFAULT_BITS)}
        default_bits = min(counts, key=lambda width: (not counts[width], abs(width - 4)))
        narrower = {counts[default_bits] // divisor for divisor in (1, 2, 4)} - {0}
        if is_cascade and narrower:
            pairs = [(count, default_bits) for count in narrower]
        else:
            unit_counts = {0, *narrower, *counts.values()}
            pairs = [pair for count in unit_counts for pair in maximize_bits(count)]
    shapes = (ModelShape(*pair, int(count_bytes(*pair))) for pair in pairs)
    return sorted(shapes, key=lambda shape: (shape.max_bytes, shape.units))


def compute_default_work(size: ProblemSize, units: int, tuning: AnnealTuning) -> float:
    """Return the default work of one final chain, in nominal seconds."""
    growth = math.sqrt(size.rows / 1000 * sum(size.count_weights(units)) / 200)
    width = max(1, units / DEFAULT_UNITS)  # wide networks need more sweeps to converge
    return tuning.seconds * math.sqrt(growth * width)


def create_chain_config(
    size: ProblemSize,
    shape: ModelShape,
    schedule: CoolingSchedule,
    tuning: AnnealTuning,
    work: float,
    sweeps: int | None,
) -> AnnealChainConfig:
    """Return a chain of about this `work`. It subsamples rows rather than make too few sweeps."""
    affordable = size.count_affordable_rows(shape.units, work / tuning.min_sweeps)
    rows = min(size.compute_max_rows(shape.units), max(affordable, 2048, 16 * size.outputs))
    seconds = size.estimate_sweep_seconds(shape.units, rows)
    sweeps = sweeps or min(max(tuning.min_sweeps // 2, int(work / seconds)), tuning.max_sweeps)
    segments = min(sweeps, max(tuning.segments, int(sweeps * seconds / _SEGMENT_SECONDS)))
    return AnnealChainConfig(shape.units, shape.bits, schedule, rows, sweeps, segments)
