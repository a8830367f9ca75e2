import re

import numpy as np
import pytest
from sklearn import datasets, metrics

import mcdist
from mcdist.methods.cascade import choose_tree
from mcdist.model.examples import Examples
from mcdist.model.tree import list_splits, parse_tree
from tests.support import IRIS

FAST_OPTIONS = {"hidden": 2, "chains": 1, "workers": 1, "task": "classify"}


def make_blobs(classes):
    return datasets.make_blobs(30 * classes, 4, centers=classes, random_state=0)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ["balanced", "chain"])
@pytest.mark.parametrize("classes", [2, 3, 5, 26])
def test_cascade_has_one_node_per_split_and_normalized_probabilities(classes, shape):
    inputs, labels = make_blobs(classes)
    run = mcdist.train(inputs, labels, cascade=shape, **FAST_OPTIONS)
    assert len(run.summary["nodes"]) == classes - 1
    for node in run.summary["tree"]:
        sizes = len(node["left"]), len(node["right"])
        assert abs(sizes[0] - sizes[1]) <= 1 if shape == "balanced" else min(sizes) == 1
    probabilities = run.predict_proba(inputs)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-12)
    assert run.predict_proba(inputs[:1]).tolist() == probabilities[:1].tolist()
    assert (probabilities.argmax(axis=1) == run.predict(inputs)).all()
    cost = run.evaluate(inputs, labels)["cost"]
    assert cost == pytest.approx(metrics.log_loss(labels, probabilities), abs=1e-5)
    assert np.mean(run.predict(inputs) == labels) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"chains": 2},
        {"method": "paper", "samples": 20_000, "hidden": 0},
        {"method": "delta"},
        {"method": "perceptron", "max_rounds": 200},
    ],
)
def test_cascade_reports_tree_cost_under_every_method(options):
    run = mcdist.train(*IRIS, cascade="chain", cost="f1", workers=1, **options)
    expected = 1 - metrics.f1_score(IRIS[1], run.predict(IRIS[0]), average="macro")
    assert run.summary["train_cost"] == pytest.approx(expected, abs=1e-12) and expected < 0.06
    assert run.evaluate(*IRIS)["cost"] == run.summary["train_cost"]
    assert re.fullmatch(r"node2:(voter\d+:)?bias->right", run.weights()["name"][-1])


def test_choose_tree_splits_separable_classes_first():
    labels = np.arange(400) % 4
    corners = np.array([[-9, -1], [9, 1], [-9, 1], [9, -1]])[labels]
    inputs = corners + np.random.default_rng(0).normal(size=(400, 2))
    examples = Examples(inputs.astype("f4"), labels[:, None] + 0.0, np.ones(400))
    assert choose_tree(examples, 4, "balanced") == ((0, 2), (1, 3))
    examples.inputs[labels == 3, 1] -= 30
    assert choose_tree(examples, 4, "chain")[0] == 3


def test_custom_tree_determines_prediction_paths():
    labels = np.array(["a, b", "cat", "Dog"])[IRIS[1]]
    run = mcdist.train(IRIS[0], labels, cascade='((dog, cat), "a, b")', **FAST_OPTIONS)
    assert run.summary["tree"][1] == {"left": ["Dog"], "right": ["cat"]}
    columns = run.predictions(IRIS[0][[0, 60]], path=True, probabilities=True)
    assert columns["path"][0] == f"node1 right {columns['probability_a, b'][0]:.2f}"
    assert [step.split()[:2] for step in columns["path"][1].split(" > ")] == [
        ["node1", "left"],
        ["node2", "right"],
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a,b)", "'c' once, not 0"),
        ("((a,b),(c,a))", "'a' once, not 2"),
        ("(a,b,c)", "two branches"),
        ("((a,b),c", "one pair"),
        ("balansed", "no class 'balansed'"),
    ],
)
def test_parse_tree_rejects_invalid_trees(text, message):
    with pytest.raises(mcdist.InputError, match=message):
        parse_tree(text, ["a", "b", "c"])


def test_parse_tree_handles_deep_chain_without_recursion():
    text = "".join(f"({k}," for k in range(999)) + "999" + ")" * 999
    assert len(list_splits(parse_tree(text, range(1000)))) == 999


@pytest.mark.slow
def test_cascade_trains_with_tiny_classes():
    inputs, labels = make_blobs(8)
    labels[:3] = [8, 8, 9]
    run = mcdist.train(inputs, labels, cascade="balanced", cost="error", **FAST_OPTIONS)
    assert run.predict_proba(inputs).shape == (240, 10) and run.summary["train_cost"] < 0.1


def test_cascade_fits_every_node_under_short_time_limit():
    run = mcdist.train(*make_blobs(5), cascade="balanced", time=1e-6, workers=1)
    assert run.summary["status"] == "stopped" and len(run.predict(make_blobs(5)[0])) == 150
