from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import rosen
from sklearn import datasets

import mcdist
from mcdist.methods.box import Box
from mcdist.methods.problem import FunctionProblem
from mcdist.methods.protocol import SchedulingLimits
from mcdist.methods.zoom.polish import Polish
from mcdist.methods.zoom.selection import ModelSelector
from mcdist.methods.zoom.tuning import PolishTuning
from mcdist.model.user_function import UserFunction
from mcdist.runtime.packing import pack_state, unpack_state
from tests.support import build_search, run_search

CURVE = datasets.make_friedman1(200, 5, noise=0.3, random_state=0)
ZOOM = {"method": "zoom", "hidden": 3, "validation": 0, "chains": 1}


def start_polish(zoom, tuning):
    size = len(zoom.problem.box.low)
    start = np.random.default_rng(0).normal(0, 0.1, (1, size)).astype("f4")
    polish = Polish(zoom.selector, tuning)
    return polish, polish.create_state(zoom.selector.select_best(None, start, 0, np.ones(size)))


def finish_polish(polish, state, deadline=np.inf):
    """Return the final state and the number of tasks, with a checkpoint after each."""
    task_count = 0
    while not state.is_finished:
        state = unpack_state(*pack_state(polish.advance_state(state, deadline)))
        task_count += 1
    return state, task_count


def test_polish_reaches_least_squares_through_growing_subsamples():
    inputs, targets = datasets.make_regression(3000, 5, effective_rank=2, noise=1, random_state=0)
    zoom = build_search(inputs, targets, **ZOOM | {"hidden": 0})
    polish, state = start_polish(zoom, PolishTuning(gradient_work=0, min_rows=64))
    assert state.subsample_size == 64
    state, _ = finish_polish(polish, state)
    exact = np.linalg.lstsq(np.c_[inputs, np.ones(3000)], targets)[1][0] / 3000
    assert state.subsample_size == 3000 and state.best.train_cost == pytest.approx(exact, 1e-5)


@pytest.mark.parametrize("restart_steps", [5, 100])
def test_polish_is_invariant_to_checkpoints(restart_steps, monkeypatch):
    zoom = build_search(*CURVE, **ZOOM | {"hidden": 12})  # 85 weights: two chunks per gradient
    monkeypatch.setattr("mcdist.methods.zoom.polish._MAX_REPLAY_VALUES", 85 * restart_steps)
    polish, first = start_polish(zoom, PolishTuning(max_steps=12))
    state, task_count = finish_polish(polish, first, deadline=0.0)
    assert task_count >= 2 * 12 and state.best.train_cost < first.best.train_cost / 2
    expected, task_count = finish_polish(polish, first)
    assert task_count == -(-12 // restart_steps)
    assert state.best.weights.tobytes() == expected.best.weights.tobytes()


def test_polish_gets_time_fraction_and_reports_timeout():
    zoom = replace(build_search(*CURVE, polish=True, **ZOOM), chains=None)
    state, reasons = zoom.create_state(), []
    for time_left in [1.0, 0.25, 0.25, 0.2]:  # a chain; no last stage; two polish tasks
        (task,) = zoom.plan_tasks(state, [], SchedulingLimits(1, 0.0, 0.0, time_left))
        state = zoom.apply_result(state, task.run_task(zoom))
        reasons.append(zoom.get_outcome(state).reason)
    assert "before the polish" in reasons[0] and "during the polish" in reasons[-1]
    assert zoom.get_outcome(state).cost < state.chains.best[0].train_cost
    state = zoom.reopen_state(state, more_time=True)
    (task,) = zoom.plan_tasks(state, [], SchedulingLimits(1, np.inf, 0.0, 0.9))
    assert (
        zoom.get_outcome(zoom.apply_result(state, task.run_task(zoom))).reason
        == "the time limit was reached"
    )


@pytest.mark.slow
def test_timed_out_polish_resumes_to_same_weights(tmp_path):
    options = ZOOM | {"polish": True, "workers": 1}
    timed_out = mcdist.train(*CURVE, time=1e-6, run=tmp_path, **options).summary
    assert timed_out["status"] == "stopped" and "polish" in timed_out["reason"]
    resumed = mcdist.resume(tmp_path, time=600, workers=1)
    zoom = build_search(*CURVE, polish=True, **ZOOM)
    expected = zoom.get_outcome(run_search(zoom)).weights[0]
    assert resumed.summary["nodes"][0]["source"] == "polish"
    assert resumed.weights()["estimate"].tolist() == expected.tolist()


@pytest.mark.slow
def test_polish_evaluates_function_only_within_bounds():
    def compute_cost(x):
        assert x[0] <= 0.5 and x[2] == 0.25
        return rosen(x[:2])

    bounds = [(-2, 0.5), (-2, 2), (0.25, 0.25)]
    result = mcdist.minimize(compute_cost, bounds, polish=True, chains=1, workers=1)
    np.testing.assert_allclose(result.x, [0.5, 0.25, 0.25], atol=1e-3)


@pytest.mark.slow
def test_polish_backtracks_from_infinite_costs():
    def compute_cost(x):
        return np.inf if abs(x).max() > 0.3 else ((x - 0.2) ** 2).sum()

    box = Box(np.full(2, -5.0), np.full(2, 5.0))
    problem = FunctionProblem(UserFunction.from_spec(compute_cost), box, np.zeros(2), np.ones(2))
    polish = Polish(ModelSelector(problem), PolishTuning())
    start = polish.selector.select_best(None, np.zeros((1, 2), "f4"), 0, np.ones(2))
    state, _ = finish_polish(polish, polish.create_state(start))
    np.testing.assert_allclose(state.best.weights, 0.2, atol=1e-4)
