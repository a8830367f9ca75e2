"""The time and memory that a sweep needs. No clock is read here.

Work is counted in nominal seconds: about what one core with 512-bit vectors would take.
"""

from dataclasses import dataclass

_MOVE_SECONDS = 7e-8  # the overhead of a move, for any row count
_MAX_CACHE_CELLS = 2**26
_MAX_PRODUCTS = 4e9  # in one forward pass, which cannot be paused


@dataclass(frozen=True)
class ProblemSize:
    rows: int
    features: int
    outputs: int
    unit_row_seconds: float  # for one row, in a move of a hidden unit's weight
    output_row_seconds: float  # for one row, in a move of an output's weight
    moves_per_unit: float | None = None  # in a sweep; None means one for each weight
    uses_surrogate: bool = False  # in the moves of hidden units; see `kernel.sampler.surrogate`

    def count_weights(self, units: int) -> tuple[int, int]:
        """Return the weight counts of the hidden layer and of the output layer."""
        fan_in = self.features + 1
        return units * fan_in, self.outputs * (units + 1 if units else fan_in)

    def count_products(self, units: int) -> int:
        """Return the multiplications for one row, in a forward pass and in preconditioning."""
        return sum(self.count_weights(units)) + 32 * (self.features + units)

    def estimate_sweep_seconds(self, units: int, rows: int) -> float:
        hidden = units * (self.moves_per_unit or self.features + 1)
        output = self.count_weights(units)[1]
        row_seconds = (hidden + units) * self.unit_row_seconds
        row_seconds += (output + units) * self.output_row_seconds
        return rows * row_seconds + (hidden + output) * _MOVE_SECONDS

    def count_affordable_rows(self, units: int, seconds: float) -> int:
        """Return the row count for which one sweep takes `seconds`."""
        overhead = self.estimate_sweep_seconds(units, 0)
        return int((seconds - overhead) / (self.estimate_sweep_seconds(units, 1) - overhead))

    def compute_max_rows(self, units: int) -> int:
        """Return the most rows that one batch may hold."""
        columns = 2 * self.features + 3 * units + 3 * self.outputs + 10
        limit = min(_MAX_CACHE_CELLS / columns, _MAX_PRODUCTS / self.count_products(units))
        return min(self.rows, max(256, int(limit)))
