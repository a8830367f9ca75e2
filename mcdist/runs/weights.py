"""The table of weights, with the intervals that the method provides."""

import numpy as np

from mcdist.runs.schema import STATISTIC_PREFIX
from mcdist.runtime.record import Record
from mcdist.summary import RunSummary

UNDETERMINED = "not determined"
AT_BOUND = "at a bound"
BLENDED = "blended with local experts"
REPLACED = "replaced by local experts"
_LOCATION_COLUMNS = (
    "estimate",
    "error_low",
    "error_high",
    "range_low",
    "range_high",
    "credible_low",
    "credible_high",
)


def build_weight_table(checkpoint: Record, names: list[str]) -> dict[str, np.ndarray]:
    """Return a row for each weight in `names` of each member of each node; NaN is an empty cell."""
    arrays = {name: array.values for name, array in checkpoint.arrays.items()}
    nodes = arrays["weights_node"]
    members = np.arange(len(nodes)) - np.searchsorted(nodes, nodes)
    summary = RunSummary.from_json(checkpoint.attrs["summary"])
    is_cascade = bool(summary.tree)
    is_ensemble = bool(members.any())
    prefixes = [
        f"node{node + 1}:" * is_cascade + f"voter{member + 1}:" * is_ensemble
        for node, member in zip(nodes, members, strict=True)
    ]

    def expand_to_members(per_node: np.ndarray) -> np.ndarray:
        """Return a column with `per_node`, (nodes, weights), at each node's first member."""
        return np.where((members == 0)[:, None], per_node[nodes], np.nan).ravel()

    statistics = map(expand_to_members, arrays["estimate"].swapaxes(0, 1))
    mean, std, error, low, high, is_determined = statistics
    table = {
        "name": np.array([prefix + name for prefix in prefixes for name in names], object),
        "estimate": arrays["weights"].ravel(),
        "std": std,
        "error_low": mean - error,
        "error_high": mean + error,
        "range_low": low,
        "range_high": high,
    }
    for name in sorted(arrays, reverse=True):  # so that "_low" precedes "_high"
        if name.startswith(STATISTIC_PREFIX):
            table[name.removeprefix(STATISTIC_PREFIX)] = expand_to_members(arrays[name])
    is_at_bound = table.pop("at_bound", np.zeros(len(std))) == 1
    notes = np.select([is_at_bound, is_determined == 0], [AT_BOUND, UNDETERMINED], "")
    notes = notes.astype(object)
    if summary.expert_count:
        expert_note = REPLACED if summary.expert_weight == 1 else BLENDED
        notes = np.where(notes == "", expert_note, notes + f"; {expert_note}")
    return table | {"note": notes}


def convert_to_parameter_units(
    table: dict[str, np.ndarray], origin: np.ndarray, unit: np.ndarray
) -> dict[str, np.ndarray]:
    """Return `table` in the units of the parameters, `origin` + `unit` * weight."""
    locations = {name: origin + unit * table[name] for name in _LOCATION_COLUMNS if name in table}
    return table | locations | {"std": unit * table["std"]}


def explain_omitted_experts(summary: RunSummary) -> str:
    if not summary.expert_count:
        return ""
    return (
        f"These are the weights of the global networks only. {summary.expert_count:,} local "
        f"experts have a weight of {summary.expert_weight:.3g} in each prediction: "
        "`mcdist export --format json` writes them."
    )


def explain_missing_intervals(table: dict[str, np.ndarray]) -> str:
    if np.isfinite(table["std"]).any():
        return ""
    return (
        "These weights have no intervals. Hidden units can be permuted, so a sampled weight "
        "means something only with --hidden 0; and equation 7 needs a filled neighbourhood."
    )
