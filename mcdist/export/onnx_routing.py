"""Routes rows through the trees of local experts, in a graph whose node count is constant."""

import numpy as np

from mcdist.export.flat_forest import FlatForest
from mcdist.export.onnx_graph import INT64, OnnxGraph


def emit_leaf_indexes(graph: OnnxGraph, forest: FlatForest, features: str) -> str:
    """Return the (trees, rows) indexes into `forest.members`, for (features, rows) `features`."""
    # Each leaf is its own child. In reverse order after the splits, Gather finds it at -1 - leaf.
    leaf_count = len(forest.members)
    children = np.vstack([forest.children, np.arange(-leaf_count, 0).repeat(2).reshape(-1, 2)])
    step = graph.create_subgraph()
    feature, threshold, left, right = (
        step("Gather", table, "node")
        for table in (
            np.pad(forest.features, (0, leaf_count)),
            np.pad(forest.thresholds, (0, leaf_count)),
            *children.T,
        )
    )
    is_right = step("Greater", step("GatherElements", features, feature, axis=0), threshold)
    step("Where", is_right, right, left, name="child")
    indexes = (INT64, None)
    body = step.to_proto({"node": indexes, "level": indexes}, {"child": indexes})
    roots = graph("Expand", forest.roots[:, None], graph("Shape", features, start=1))
    levels = np.arange(forest.compute_depth())
    return graph("Sub", -1, graph("Scan", roots, levels, body=body, num_scan_inputs=1))
