import numpy as np
import pytest

import mcdist
from mcdist.methods.paper.clusters import Neighborhood, find_clusters
from mcdist.methods.paper.draw_task import DrawTask
from tests import oracle
from tests.support import IRIS, XOR, build_search, run_search

ON_XOR = {"task": "regress", "method": "paper", "hidden": 2, "cost": "mse", "bounds": 3}
ON_IRIS = {"method": "paper", "hidden": 4, "cost": "error"}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(10))
def test_paper_converges_on_xor(seed):
    run = mcdist.train(*XOR, **ON_XOR, samples="1e7", keep=100, seed=seed, workers=1)
    assert run.summary["status"] == "converged" and run.summary["kept"] >= 100
    assert (run.predict(XOR[0]) > 0.5).tolist() == XOR[1].tolist()


@pytest.mark.slow
def test_paper_fits_iris_and_reports_exact_cost():
    run = mcdist.train(*IRIS, **ON_IRIS, samples="1e7", keep=100, workers=1)
    assert run.summary["train_cost"] == np.mean(run.predict(IRIS[0]) != IRIS[1]) <= 0.04


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"cost": "mse"}, {"cost": "error", "activation": "step"}])
def test_draw_task_matches_brute_force_with_or_without_early_rejection(options):
    paper = build_search(*IRIS, method="paper", hidden=3, samples=20_000, keep=50, **options)
    all_draws, problem = paper.generate_draws(np.arange(20_000)), paper.problem
    costs = problem.compute_costs(all_draws)
    expected = np.argsort(costs, kind="stable")[:50]
    for rejects_early in (True, False):
        task = DrawTask(
            (0, 20_000), np.inf, np.inf, costs[expected[-1]], log_samples=not rejects_early
        )
        result = task.run_task(paper)
        assert result.best.indices.tolist() == expected.tolist()
        assert (
            result.within_cutoff.indices.tolist()
            == np.flatnonzero(costs <= task.cutoff)[:264].tolist()
        )
    outputs = oracle.compute_outputs(
        problem.network.sizes, problem.network.activation, all_draws[:200], problem.train.inputs
    )
    reference = [
        oracle.compute_cost(problem.loss_spec, item, problem.train.targets, None)
        for item in outputs
    ]
    np.testing.assert_allclose(costs[:200], reference, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("table", [XOR, IRIS])
def test_paper_is_invariant_to_task_size_and_order_with_ties(table):
    paper = build_search(
        *table,
        method="paper",
        hidden=2,
        activation="step",
        cost="error",
        samples=30_000,
        keep=30,
        max_rounds=6,
    )
    schedules = [{}, {"rate": 777, "slots": 3, "order": -1}, {"seconds": 0.0, "slots": 2}]
    outcomes = [paper.get_outcome(run_search(paper, **schedule)) for schedule in schedules]
    assert (
        len(
            {
                (
                    outcome.weights.tobytes(),
                    outcome.retained_draws.tobytes(),
                    outcome.counts.samples,
                )
                for outcome in outcomes
            }
        )
        == 1
    )
    assert len(outcomes[0].retained_draws) < 30 + 4 * 30 + 64


def sample_xor_draws(seed=0):
    paper = build_search(*XOR, **ON_XOR, samples="3e6", keep=200, seed=seed)
    best = DrawTask((0, paper.samples), np.inf, np.inf, -np.inf).run_task(paper).best
    return paper.problem, paper.generate_draws(best.indices), best.costs


def test_alignment_merges_symmetric_draws():
    problem, retained, costs = sample_xor_draws()
    assert problem.compute_costs(retained.mean(axis=0)[None])[0] > 3 * costs.max()
    aligned = find_clusters(retained, costs, problem.compute_costs, problem.align_draws)
    plain = find_clusters(retained, costs, problem.compute_costs, lambda draws, leader: draws)
    assert max(item.size for item in aligned) > 3 * max(item.size for item in plain)


def test_cluster_mean_costs_at_most_member_average():
    def compute_ring_costs(draws, limit=None):
        """Every point is within the cut-off, so the segment test admits all."""
        return np.minimum(1.0, abs(np.hypot(*draws.T) - 1))

    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, 100)
    radii = 1 + np.r_[np.linspace(0, 0.1, 99), 1.0]
    retained = (radii * [np.cos(angles), np.sin(angles)]).T.astype("f4")
    assert Neighborhood(retained[0], 1.0).contains_draws(retained, compute_ring_costs).all()
    first = find_clusters(
        retained, compute_ring_costs(retained), compute_ring_costs, lambda draws, leader: draws
    )[0]
    members = retained[first.neighborhood.contains_draws(retained, compute_ring_costs)]
    assert 1 < len(members) == first.size < 50
    assert compute_ring_costs(members.mean(axis=0)[None]) <= first.average_cost


def test_paper_releases_only_mean_within_cutoff():
    def compute_ring_cost(x):
        return abs(np.hypot(*x) - 1)

    for seed in range(3):
        result = mcdist.minimize(
            compute_ring_cost,
            [(-2, 2)] * 2,
            method="paper",
            samples=2000,
            keep=40,
            seed=seed,
            workers=1,
        )
        assert result.summary["status"] == "converged"
        assert result.cost <= result.summary["nodes"][0]["cutoff"]


def find_minima(cost):
    options = {"method": "paper", "samples": 25_000, "keep": 100, "workers": 1}
    return np.array(
        [mcdist.minimize(cost, [(-3, 3)] * 2, seed=seed, **options).x for seed in range(8)]
    )


@pytest.mark.slow
def test_paper_separates_equal_minima():
    result = find_minima(
        lambda x: min((x[0] - 1) ** 2 + (x[1] - 1) ** 2, (x[0] + 1) ** 2 + (x[1] + 1) ** 2)
    )
    assert abs(abs(result) - 1).max() < 0.08 and len(set(result[:, 0] > 0)) == 2


@pytest.mark.slow
def test_paper_prefers_narrow_global_minimum():
    result = find_minima(
        lambda x: min(
            8 * ((x[0] - 1) ** 2 + (x[1] - 1) ** 2), 0.04 + (x[0] + 1) ** 2 + (x[1] + 1) ** 2
        )
    )
    assert abs(result - 1).max() < 0.05


@pytest.mark.slow
def test_paper_switches_to_lower_minimum_in_later_round():
    def compute_spike_cost(x):
        return -1.0 if abs(x[0] - 2) < 0.003 else x[0] ** 2

    switch_count = 0
    for seed in range(12):
        options = {"method": "paper", "samples": 500, "keep": 20, "seed": seed, "workers": 1}
        first = mcdist.minimize(compute_spike_cost, [(-3, 3)], max_rounds=1, **options)
        last = mcdist.minimize(compute_spike_cost, [(-3, 3)], **options)
        switch_count += (
            first.cost >= 0 and last.cost == -1 and last.summary["status"] == "converged"
        )
    assert switch_count >= 2


@pytest.mark.slow
def test_equation_7_covers_neighborhood_center():
    """The reference center uses NumPy's generator and the oracle's costs."""
    from mcdist.runtime.packing import unpack_state

    inputs = np.linspace(-2, 2, 6)[:, None]
    targets = np.exp(-(inputs[:, 0] ** 2))
    options = {
        "method": "paper",
        "hidden": 2,
        "bounds": 2,
        "samples": 10_000,
        "keep": 100,
        "scale": False,
    }

    def compute_costs(draws, limit=None):
        return (
            (oracle.compute_outputs((1, 2, 1), "tanh", draws, inputs)[..., 0] - targets) ** 2
        ).mean(-1)

    problem = build_search(inputs, targets, **options).problem
    all_draws = np.random.default_rng(0).uniform(-2, 2, (1_500_000, 7)).astype("f4")
    all_costs, covered = compute_costs(all_draws), []
    for seed in range(80):
        run = mcdist.train(inputs, targets, seed=seed, workers=1, **options)
        (state,) = unpack_state(run.checkpoint.attrs["state"], run.checkpoint.arrays)
        frozen, table = state.neighborhood, run.weights()
        near = problem.align_draws(all_draws[all_costs <= frozen.cutoff], frozen.leader)
        center = near[frozen.contains_draws(near, compute_costs)].mean(axis=0)
        covered.append((table["error_low"] < center) & (center < table["error_high"]))
    assert 0.90 <= np.mean(covered) <= 0.98


@pytest.mark.slow
def test_intervals_match_equations_6_and_7_and_narrow_on_resume(tmp_path):
    run = mcdist.train(*XOR, **ON_XOR, samples="1e6", keep=50, run=tmp_path, workers=1)
    retained, before = run.checkpoint.arrays["kept"].values.astype(float), run.weights()
    np.testing.assert_allclose(before["estimate"], retained.mean(axis=0), 1e-6)
    np.testing.assert_allclose(
        before["error_high"],
        retained.mean(0) + 1.96 * retained.std(0) / len(retained) ** 0.5,
        atol=1e-5,
    )
    assert before["range_low"].tolist() == retained.min(axis=0).tolist()

    resumed = mcdist.resume(tmp_path, narrow=3, workers=1)
    assert resumed.summary["required"] == 450 <= resumed.summary["kept"]
    assert (resumed.checkpoint.arrays["kept"].values[: len(retained)] == retained).all()
    widths = [
        np.mean(item["error_high"] - item["error_low"]) for item in (before, resumed.weights())
    ]
    assert 2.3 < widths[0] / widths[1] < 3.5


def test_max_rounds_stops_with_best_model_and_no_intervals(tmp_path):
    options = ON_XOR | {"samples": 10**5, "workers": 1}
    stopped = mcdist.train(*XOR, **options, max_rounds=1, run=tmp_path)
    assert stopped.summary["status"] == "stopped" and np.isnan(stopped.weights()["std"]).all()
    assert stopped.summary["train_cost"] == pytest.approx(
        np.mean((stopped.predict(XOR[0]) - XOR[1]) ** 2), abs=1e-5
    )
    resumed = mcdist.resume(tmp_path, max_rounds=200, workers=1).weights()["estimate"]
    assert resumed.tolist() == mcdist.train(*XOR, **options).weights()["estimate"].tolist()


def test_paper_obeys_time_limit_within_huge_round():
    summary = mcdist.train(*XOR, **ON_XOR, samples="1e12", time=0.2, workers=1).summary
    assert summary["status"] == "stopped" and summary["rounds"] == 0 and summary["train_cost"] < 0.2


def test_paper_reads_bounds_and_epsilon_from_files(tmp_path):
    (tmp_path / "bounds.csv").write_text("high;name;low;why\n1,5;bias->y;0,5;a\n2;*;-2;b\n")
    (tmp_path / "epsilon.csv").write_text("name,below,above\nbias->y,0.1,0.4\n*,0.1,0.3\n")
    files = {name: tmp_path / f"{name}.csv" for name in ("bounds", "epsilon")}
    run = mcdist.train(
        *XOR, task="regress", method="paper", hidden=0, samples=10_000, workers=1, **files
    )
    assert run.summary["required"] == 50 and run.weights()["range_low"][-1] >= 0.5


def test_outcome_reports_best_draw_cost():
    paper = build_search(*XOR, **ON_XOR, samples=20_000, keep=30)
    outcome = paper.get_outcome(run_search(paper))
    costs = paper.problem.compute_costs(paper.generate_draws(np.arange(outcome.counts.samples)))
    assert outcome.details["best_draw_cost"] == costs.min() != outcome.cost
