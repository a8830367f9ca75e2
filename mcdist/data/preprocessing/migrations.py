"""Encodings of run formats 1 and 2, converted to typed transforms.

This module uses only stored keys and type names, so that no change to a class can affect it.
"""

from itertools import pairwise
from typing import Any

_Json = dict[str, Any]


def migrate_encoding(old: _Json) -> _Json:
    """Return the encoding `old` in the current format. An absent key keeps its default."""
    if "type" in old:
        return old
    return old | {"type": "encoding", "columns": list(map(_migrate_column, old["columns"]))}


def _migrate_column(old: _Json) -> _Json:
    column = {"type": f"column.{old['kind']}", "name": old["name"], "position": old["position"]}
    if old["kind"] == "number":
        return column | {"transforms": _migrate_number_transforms(old)}
    categories, untrained = old["categories"], old.get("untrained", [])
    one_hot = {
        "type": "transform.one_hot",
        "indexes": [-1 if index in untrained else index for index in range(len(categories))],
        "labels": categories,
        "level": old.get("level", 1),
    }
    exact = old.get("exact", False)
    return column | {"transforms": [one_hot], "categories": categories, "exact": exact}


def _migrate_number_transforms(old: _Json) -> list[_Json]:
    transforms = [{"type": "transform.impute", "fill": old["fill"]}]
    if old.get("quantiser"):
        quantizer = {"type": "quantizer", **old["quantiser"]}
        return [*transforms, {"type": "transform.quantize", "quantizer": quantizer}]
    if old.get("fences"):
        transforms.append({"type": "transform.outlier_bounds", **old["fences"]})
    transforms.append({"type": "transform.standardize", "mean": old["mean"], "scale": old["scale"]})
    if curves := old.get("curves"):
        branches = [
            {
                "type": "transform.branch",
                "transforms": [{"type": "transform.piecewise_linear", **curve}],
                "suffix": f"~{number}" if len(curves) > 1 else "",
                "prior_group": 1 if all(a <= b for a, b in pairwise(curve["ys"])) else 2,
            }
            for number, curve in enumerate(curves, 1)
        ]
        transforms.append({"type": "transform.branches", "branches": branches})
    return transforms
