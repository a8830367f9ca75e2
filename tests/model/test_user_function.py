import math

import numpy as np
import pytest
from scipy.special import softmax

import mcdist
from mcdist.model.costs import LossSpec
from mcdist.model.network import Network
from mcdist.model.objective import Objective, run_network
from mcdist.model.user_function import UserFunction
from tests import oracle
from tests.runtime.support import build_environment
from tests.support import (
    IRIS,
    make_random_examples,
    read_cli_summary,
    read_cli_table,
    run_mcdist,
    write_table,
)

FAST_OPTIONS = {"workers": 1, "chains": 1, "hidden": 2, "validation": 0}
UNCOMPILABLE = {"power": 3}  # Numba cannot read a global dict


def compute_cubic_loss(truth, prediction, sample_weight=None):
    return np.average(abs(truth - prediction) ** 3, weights=sample_weight)


@mcdist.per_row
def compute_row_loss(truth, prediction):
    return abs(truth - prediction) ** 3


@mcdist.per_row
def compute_row_loss_in_python(truth, prediction):
    return abs(truth - prediction) ** UNCOMPILABLE["power"]


@pytest.mark.parametrize(
    ("cost", "compiles"),
    [(compute_cubic_loss, False), (compute_row_loss, True), (compute_row_loss_in_python, False)],
)
@pytest.mark.slow
def test_custom_cost_receives_target_units_and_row_weights(cost, compiles):
    examples, weights = make_random_examples(50, 2, weighted=True), np.array([0.5, -1, 2])
    loss_spec = LossSpec(UserFunction.from_spec(cost), 0, (3.0,), (2.0,))
    predictions = oracle.compute_outputs((2, 1), "identity", weights, examples.inputs) * 2 + 3
    expected = compute_cubic_loss(examples.targets[:, 0], predictions[:, 0], examples.weights)
    scorer = Objective(Network((2, 1)), loss_spec, examples).build_scorer()
    assert scorer.compute_costs(weights[None])[0] == pytest.approx(expected, 1e-6)
    assert (scorer._context["measure"] != scorer._context["measure_in_python"]) == compiles


@pytest.mark.parametrize("per_row", [False, True])
@pytest.mark.slow
def test_custom_cost_receives_class_indices_and_probabilities(per_row):
    def compute_mean_loss(truth, probabilities):
        return np.mean(1 - probabilities[np.arange(len(truth)), truth])

    def compute_one_loss(truth, probabilities):
        return 1 - probabilities[truth]

    run = mcdist.train(
        *IRIS,
        cost=mcdist.per_row(compute_one_loss) if per_row else compute_mean_loss,
        **FAST_OPTIONS,
    )
    scores = np.column_stack(list(run.predictions(IRIS[0], scores=True).values())[1:])
    assert run.summary["train_cost"] == pytest.approx(
        compute_mean_loss(IRIS[1], softmax(scores, 1)), abs=1e-6
    )
    assert run.summary["train_cost"] < 0.05


@pytest.mark.parametrize(
    "activation",
    [
        np.sin,
        lambda z: math.sin(z),
        lambda z: np.sin(z * UNCOMPILABLE["power"] / 3),
        lambda z: math.sin(z) * UNCOMPILABLE["power"] / 3,
    ],
)
def test_custom_activation_accepts_arrays_or_scalars(activation):
    network, inputs = (
        Network((2, 3, 2, 1), UserFunction.from_spec(activation)),
        make_random_examples(40, 2).inputs,
    )
    weights = np.random.default_rng(0).normal(size=network.weight_count)
    expected = oracle.compute_outputs(network.sizes, np.sin, weights, inputs)
    np.testing.assert_allclose(run_network(network, weights, inputs), expected, atol=1e-5)


def raise_key_error(truth, prediction):
    raise KeyError("no such thing")


@mcdist.per_row
def raise_when_compiled(truth, prediction):
    if truth > 0:
        raise ValueError("too large")
    return 0.0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cost": raise_key_error}, "raise_key_error raised KeyError: 'no such thing'"),
        ({"cost": raise_when_compiled}, "raise_when_compiled raised ValueError: too large"),
        ({"cost": lambda truth, prediction: np.nan}, "only NaN or infinity"),
        (
            {"cost": lambda truth, prediction: truth - prediction},
            r"shape \(150,\), but a cost must",
        ),
        ({"cost": lambda truth, prediction: None}, "returned None"),
        ({"activation": lambda z: z[:3]}, "an activation must return one number for each"),
        ({"activation": lambda z: z * np.nan}, "only NaN or infinity"),
        ({"cost": "absent.py:cost"}, "cannot read absent.py"),
    ],
)
@pytest.mark.slow
def test_faulty_function_is_rejected_before_run_is_created(options, message, tmp_path):
    with pytest.raises(mcdist.InputError, match=message):
        mcdist.train(*IRIS, task="regress", run=tmp_path / "run", **options, **FAST_OPTIONS)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_non_finite_costs_are_rejected_and_counted():
    def compute_partial_loss(truth, prediction):
        return np.nan if int(prediction[0] * 1e5) % 7 == 3 else np.mean((truth - prediction) ** 2)

    for options in (
        FAST_OPTIONS,
        {"method": "paper", "samples": 2000, "keep": 10, "max_rounds": 2, "workers": 1},
    ):
        summary = mcdist.train(*IRIS, task="regress", cost=compute_partial_loss, **options).summary
        assert 0 < summary["invalid"] < summary["samples"] and np.isfinite(summary["train_cost"])


FAILING_COST = """
import numpy as np
calls = 0
def cost(truth, prediction):
    global calls
    calls += 1
    if calls > {limit}:
        return {fault}
    return np.mean(abs(truth - prediction))
"""


@pytest.mark.parametrize(
    ("fault", "message"), [("1 / 0", "ZeroDivisionError"), ("np.nan", "NaN"), ("truth", "shape")]
)
@pytest.mark.parametrize(
    "method",
    [
        FAST_OPTIONS | {"chains": 3},
        {"method": "paper", "samples": 30_000, "hidden": 0, "workers": 1},
    ],
)
@pytest.mark.slow
def test_failed_run_resumes_with_corrected_function(fault, message, method, tmp_path):
    source, run_directory = tmp_path / "custom.py", tmp_path / "run"
    cost, options = f"{source}:cost", method | {"task": "regress"}
    source.write_text(FAILING_COST.format(limit=12_000, fault=fault))
    with pytest.raises(mcdist.InputError, match=message):
        mcdist.train(*IRIS, cost=cost, run=run_directory, **options)
    assert mcdist.status(run_directory)["status"] == "failed"

    source.write_text(FAILING_COST.format(limit=1e18, fault=fault))
    with pytest.raises(mcdist.InputError, match="name it again"):
        mcdist.resume(run_directory, workers=1)
    with pytest.raises(mcdist.InputError, match="--accept-changed"):
        mcdist.resume(run_directory, cost=cost, workers=1)
    run = mcdist.resume(run_directory, cost=cost, accept_changed=True, workers=1)
    assert run.summary["status"] == "converged"
    assert run.summary["train_cost"] == pytest.approx(
        abs(run.predict(IRIS[0]) - IRIS[1]).mean(), 1e-5
    )
    if fault != "np.nan":  # otherwise the faulty costs were part of the search
        uninterrupted = mcdist.train(*IRIS, cost=cost, **options)
        assert run.weights()["estimate"].tolist() == uninterrupted.weights()["estimate"].tolist()


@pytest.mark.parametrize(
    "method", [{"chains": 2}, {"method": "paper", "samples": 5000, "keep": 20}]
)
@pytest.mark.slow
def test_changed_cost_rescores_retained_draws(method, tmp_path):
    options = {"task": "regress", "hidden": 0, "workers": 1, "run": tmp_path}
    mcdist.train(*IRIS, cost=lambda a, b: np.mean((a - b) ** 2), **options, **method)
    run = mcdist.resume(
        tmp_path, cost=lambda a, b: 100 + np.mean((a - b) ** 2), accept_changed=True, workers=1
    )
    assert run.checkpoint.arrays["kept_cost"].values.min() > 100


@pytest.mark.service
def test_functions_reach_workers_and_loading_run_executes_no_code(tmp_path):
    source, data = tmp_path / "custom.py", write_table(tmp_path / "iris.csv", *IRIS)
    source.write_text(
        "import numpy as np, pathlib\npathlib.Path(__file__).with_name('ran').touch()\n"
        "def bump(z): return np.exp(-z * z)\ndef cost(a, b): return np.mean(abs(a - b))\n"
    )
    function_options = ["--cost", f"{source}:cost", "--activation", f"{source}:bump"]
    train = [
        "train",
        data,
        "--target",
        "y",
        "--task",
        "regress",
        "--hidden",
        2,
        "--chains",
        2,
        *function_options,
    ]
    env = build_environment()  # each command needs a new process, which has not loaded `source`
    costs = [
        read_cli_summary(*train, "--run", tmp_path / n, "--workers", n, env=env)["train_cost"]
        for n in "12"
    ]
    assert costs[0] == costs[1]
    (tmp_path / "ran").unlink()
    assert len(read_cli_table("weights", tmp_path / "2", env=env)) == 13
    assert "name it again" in run_mcdist("predict", tmp_path / "2", data, status=2).stderr
    assert not (tmp_path / "ran").exists()
    assert read_cli_summary("evaluate", tmp_path / "2", data, *function_options, env=env)[
        "cost"
    ] == pytest.approx(costs[0])


def test_lambdas_on_one_line_have_different_digests():
    first, second = UserFunction.from_spec(lambda z: z + 1), UserFunction.from_spec(lambda z: z + 2)
    assert first.digest != second.digest


def test_function_path_expands_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "custom.py").write_text("def twice(x):\n    return 2 * x\n")
    assert UserFunction.from_spec("~/custom.py:twice").get_callable()(4) == 8
