"""Migration of records from earlier formats to format 3. Stored records are never rewritten.

This module uses only stored keys, so that no change to a class affects it.
"""

from typing import Any

import numpy as np

from mcdist.runtime.record import LabelledArray, Record

_STATE_TYPES = {
    "Tally": "tally",
    "Box": "box",
    "Best": "paper.best",
    "Harvest": "paper.harvest",
    "Cluster": "paper.cluster",
    "Neighbourhood": "paper.neighbourhood",
    "PaperState": "paper.state",
    "Candidate": "zoom.candidate",
    "Chains": "zoom.chains",
    "ZoomState": "zoom.state",
    "LastStageState": "zoom.last_stage",
    "UnitState": "linear.state",
}
_METHOD_KEYS = {
    "zoom": ("chains", "vote", "penalised", "polish", "save_samples"),
    "paper": ("samples", "keep", "required", "max_rounds", "save_samples"),
    "perceptron": ("max_rounds",),
    "delta": (),
}
_COST_OPTIONS = {
    "f1": ("beta", 1.0),
    "pinball": ("quantile", 0.5),
    "sharpe": ("transaction_cost", 0.0),
}
_LABELS = {"f1": ("1 − F", 1), "auc": ("1 − AUC", 1), "sharpe": ("Sharpe ratio per row", -1)}


def migrate_setup(record: Record) -> Record:
    """Return `record` in the current format. Format 2 differs only by keys that have defaults."""
    if "format" in record.attrs:
        return record
    old, arrays = record.attrs, record.arrays
    attrs = old | {"format": 2, "procedure": _migrate_method(old["procedure"])}
    if old["kind"] == "network":
        architecture = _migrate_architecture(old["architecture"], old["procedure"]["method"])
        return Record(attrs | {"architecture": architecture, "resampling": None}, arrays)
    # Without the arrays, the number of parameters comes from the checkpoint.
    count = len(arrays["low"].values) if arrays else 0
    scaling = {"origin": np.zeros(count), "unit": np.ones(count)}
    arrays = arrays | {name: LabelledArray(("weight",), value) for name, value in scaling.items()}
    return Record(attrs | {"names": [f"x{index}" for index in range(count)], "notes": []}, arrays)


def migrate_checkpoint(record: Record) -> Record:
    if "format" not in record.attrs:
        record = _migrate_format_1_checkpoint(record)
    return _migrate_format_2_checkpoint(record) if record.attrs["format"] == 2 else record


def _migrate_format_2_checkpoint(record: Record) -> Record:
    """Mark regression chains obsolete, because format 2 sampled under other likelihoods."""

    def mark_obsolete(state: dict[str, Any]) -> dict[str, Any]:
        if state["type"] != "mcmc.state" or not state["batch"]:
            return state
        return state | {"batch": state["batch"] | {"obsolete": True}}

    attrs: dict[str, Any] = record.attrs | {"format": 3}
    if attrs["state"] and attrs["summary"].get("task") == "regress":
        attrs["state"] = [mark_obsolete(state) for state in attrs["state"]]
    return Record(attrs, record.arrays)


def _migrate_format_1_checkpoint(record: Record) -> Record:
    old, summary = record.attrs, record.attrs["summary"]
    label, factor = _LABELS.get(summary["cost"], (summary["cost"], 1))
    display_fields = {
        "cost_label": label,
        "cost_factor": factor,
        "search": _describe_search(summary),
        "remarks": [],
    }
    has_model = len(set(record.arrays["weights_node"].values.tolist())) == len(summary["nodes"])
    attrs = old | {
        "format": 2,
        "procedure": _migrate_method(old["procedure"]),
        "summary": summary | display_fields,
        "model": _migrate_model(summary) if has_model and "sizes" in summary else None,
        "state": _migrate_state(old["state"]),
    }
    return Record(attrs, record.arrays)


def _migrate_method(old: dict[str, Any]) -> dict[str, Any]:
    method, old = old["method"], old | {"penalised": old["restrained"]}
    keys = ("method", "seed", "time", *_METHOD_KEYS[method])
    return {"type": method} | {key: old[key] for key in keys}


def _migrate_architecture(old: dict[str, Any], method: str) -> dict[str, Any]:
    loss_spec, options = old["goal"], {}
    name, default = _COST_OPTIONS.get(str(loss_spec["cost"]), (None, None))
    if name and loss_spec[name] != default:
        options[name] = loss_spec[name]
    if loss_spec["matrix"]:
        options["matrix"] = {"type": "cost_matrix", "factors": loss_spec["matrix"], "stakes": []}
    node_cost = "log-loss" if loss_spec["cost"] == "log-loss" else "balanced-error"
    node_cost = "error" if method in ("delta", "perceptron") else node_cost
    return {key: old[key] for key in ("encoding", "sizes", "activation", "splits")} | {
        "cost": loss_spec["cost"],
        "cost_options": options,
        "searched_cost": node_cost if old["splits"] else None,
        "tree_shape": None,
        "ordered": loss_spec["cost"] == "sharpe",
    }


def _describe_search(summary: dict[str, Any]) -> list[str]:
    if summary["method"] == "zoom":
        return [f"{sum(node['chains'] for node in summary['nodes']):,} chains ended"]
    if summary["method"] == "paper":
        return ["{rounds:,} rounds, {kept:,} kept of {required:,} required".format_map(summary)]
    return []


def _migrate_model(summary: dict[str, Any]) -> dict[str, Any]:
    """Move the "gain" of a single network to the decision; cascade nodes keep theirs."""
    nodes = [
        {"gain": node.get("gain", 1.0), "shift": node.get("shift", 0.0), "pooling": "outputs"}
        for node in summary["nodes"]
    ]
    decision = {"type": "decision"}
    if not summary["tree"]:
        decision["gain"], nodes[0]["gain"] = nodes[0]["gain"], 1.0
    elif summary["cost"] in ("mse", "mae", "max-error"):
        decision["rule"] = "shares"
    return {"sizes": summary["sizes"], "nodes": nodes, "decision": decision}


def _migrate_state(old: Any) -> Any:
    if isinstance(old, list):
        return [_migrate_state(item) for item in old]
    if not (isinstance(old, dict) and "type" in old):
        return old
    fields = _finish_paused_chains(old["fields"]) if old["type"] == "Chains" else old["fields"]
    return {"type": _STATE_TYPES[old["type"]]} | {
        key: _migrate_state(value) for key, value in fields.items()
    }


def _finish_paused_chains(chains: dict[str, Any]) -> dict[str, Any]:
    """End each paused chain at its best candidate: format 1 stored no chain's configuration."""
    best_candidates = [
        chain["fields"]["best"] for chain in chains["paused"] if chain["fields"]["best"]
    ]

    def get_sort_key(candidate: dict[str, Any]) -> Any:
        rank, chain = candidate["fields"]["rank"], candidate["fields"]["chain"]
        return [
            float(value["float"]) if isinstance(value, dict) else value for value in rank
        ], chain

    leaders = sorted(chains["leaders"] + best_candidates, key=get_sort_key)[: chains["vote"]]
    work = chains["work"] + int(sum(chain["fields"]["work"] for chain in chains["paused"]))
    return chains | {"ended": chains["begun"], "paused": [], "leaders": leaders, "work": work}
