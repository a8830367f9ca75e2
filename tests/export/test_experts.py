"""Every export routes a row to the same local experts as `predict`, and blends them alike."""

import io
import itertools
import json
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from click.testing import CliRunner

import mcdist
from mcdist.cli.predict import weights as weights_command
from mcdist.model.experts import Experts, ExpertTree
from tests.export.support import assert_exports_agree, load_dataset, train_small_run
from tests.export.test_links import assert_exports_predict, make_claims

pytestmark = pytest.mark.service

MCMC = {"method": None, "sweeps": 10, "vote": 2}


def compute_features(run, frame):
    """Return the (rows, features) float32 inputs that `predict` routes."""
    return run.encoding.read_examples(frame).inputs


def build_tree(features, thresholds):
    """Return a balanced tree whose in-order traversal has these splits."""
    splits, leaves = [], itertools.count()

    def add_subtree(start, stop):
        if start == stop:
            return -1 - next(leaves)
        index, middle = len(splits), (start + stop) // 2
        splits.append(None)
        splits[index] = (middle, add_subtree(start, middle), add_subtree(middle + 1, stop))
        return index

    add_subtree(0, len(thresholds))
    order, *children = np.array(splits).T
    return ExpertTree(features[order], thresholds[order], np.column_stack(children))


def sample_trees(inputs, split_counts):
    """Return trees in which every threshold equals a feature of a row of `inputs`."""
    rng, trees = np.random.default_rng(0), []
    for count in split_counts:
        rows, features = rng.integers(inputs.shape, size=(count, 2)).T
        trees.append(build_tree(features, inputs[rows, features]))
    return trees


def attach_experts(run, trees, hidden_sizes, weight):
    rng, network = np.random.default_rng(1), run.predictor.network
    network = replace(network, sizes=(network.sizes[0], *hidden_sizes, network.sizes[-1]))
    members = tuple(
        rng.normal(0, 0.3, (tree.leaf_count, 3, network.weight_count)).astype("f4")
        for tree in trees
    )
    experts = Experts(network.sizes, tuple(trees), members, weight)
    (node,) = run.predictor.nodes
    run.predictor = replace(run.predictor, nodes=(replace(node, experts=experts),))


MATRIX = {"cost": "matrix", "matrix": [[0, 1, 9], [4, 0, 1], [1, 9, 0]]}
CASES = {
    "several targets, wider experts": ("linnerud", {"target": [-3, -2, -1]}, (5,), 0.3),
    "two classes, linear members": ("penguins", {"target": "sex", "hidden": 0}, (2,), 0.7),
    "a cost matrix, linear experts alone": ("wine", MATRIX, (), 1.0),
}


@pytest.mark.parametrize("case", CASES)
def test_exports_match_predict_with_experts(case, tmp_path):
    name, options, hidden_sizes, weight = CASES[case]
    frame = load_dataset(name).dropna().iloc[::2]
    run = train_small_run(frame, **MCMC | options)
    trees = sample_trees(compute_features(run, frame), (1, 12, 5))
    attach_experts(run, trees, hidden_sizes, weight)
    assert_exports_agree(run, frame, tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    assert len(document["nodes"][0]["voters"]) == (0 if weight == 1 else 2)
    assert ("float weights[" in (tmp_path / "model.c").read_text()) == (weight != 1)


def test_exports_apply_link_and_exposure_after_blending(tmp_path):
    frame = make_claims()
    run = train_small_run(frame, cost="poisson", exposure="years", **MCMC)
    attach_experts(run, sample_trees(compute_features(run, frame), (4, 7)), (2,), 0.6)
    assert_exports_predict(run, frame, tmp_path)


def test_exports_compute_bit_identical_features(tmp_path):
    rng = np.random.default_rng(0)
    seconds = np.sort(rng.integers(1_600_000_000, 1_700_000_000, 400))
    frame = pd.DataFrame(
        {
            "skewed": np.where(rng.random(400) < 0.1, np.nan, rng.lognormal(size=400)),
            "shop": [f"shop {index}" for index in rng.integers(40, size=400)],
            "date": pd.to_datetime(seconds, unit="s"),
        }
    )
    frame["y"] = np.sin(frame["skewed"].fillna(0)) + frame["date"].dt.day_of_week
    frame["y"] += frame["shop"].str[5:].astype(int) % 3
    run = mcdist.train(frame, target="y", sweeps=10, workers=1)
    frame, trees = frame.assign(date=seconds).iloc[::20], []
    # A threshold on each value and on the float below it gives any other value another leaf.
    for index, values in enumerate(compute_features(run, frame).T):
        thresholds = np.union1d(values, np.nextafter(values, np.float32(-np.inf)))
        trees.append(build_tree(np.full(len(thresholds), index), thresholds))
    attach_experts(run, trees, (), 1.0)
    assert_exports_agree(run, frame, tmp_path)


def test_onnx_size_grows_only_by_weights_and_splits(tmp_path):
    frame = load_dataset("returns")
    run, node_counts = train_small_run(frame, **MCMC), set()
    for split_count in (1, 2000):
        attach_experts(run, sample_trees(compute_features(run, frame), [split_count]), (4,), 0.5)
        assert_exports_agree(run, frame, tmp_path, ["onnx"])
        node_counts.add(len(onnx.load(tmp_path / "model.onnx").graph.node))
    assert len(node_counts) == 1
    weight_bytes = run.predictor.nodes[0].experts.members[0].nbytes
    assert (tmp_path / "model.onnx").stat().st_size < weight_bytes + 60 * 2000 + 30_000


@pytest.mark.slow
def test_trained_experts_are_exported_and_noted_in_weights(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.uniform(-1, 1, (2500, 2)), columns=["a", "b"])
    frame["y"] = np.sin(9 * frame["a"]) * np.cos(9 * frame["b"]) + rng.normal(0, 0.01, 2500)
    mcdist.train(frame, target="y", sweeps=30, workers=1, run=tmp_path / "run")
    run = mcdist.load(tmp_path / "run")
    assert run.summary["expert_count"] > 1
    assert_exports_agree(run, frame.head(200), tmp_path)

    verb = "replaced by" if run.summary["expert_weight"] == 1 else "blended with"
    assert set(run.weights()["note"]) == {f"{verb} local experts"}
    result = CliRunner().invoke(weights_command, [str(tmp_path / "run")])
    assert f"{run.summary['expert_count']} local experts" in result.stderr
    assert set(pd.read_csv(io.StringIO(result.stdout))["note"]) == {f"{verb} local experts"}
