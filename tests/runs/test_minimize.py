import runpy

import numpy as np
import pytest
from scipy.optimize import rosen

import mcdist
from tests.support import run_mcdist


@pytest.mark.slow
def test_minimize_follows_narrow_curved_valley():
    result = mcdist.minimize(rosen, [(-5, 5)] * 6, chains=2, workers=1)
    np.testing.assert_allclose(result.x, 1, atol=1e-3)
    assert result.cost == rosen(result.x)


def test_minimize_finds_minimum_on_bound_far_from_zero():
    assert mcdist.minimize(lambda x: x[0], [(1000, 1001)], chains=1, workers=1).x.tolist() == [1000]


def test_minimize_finds_small_region_of_finite_cost():
    def compute_cost(x):
        return (x[0] - 4.5) ** 2 if x[0] > 3.5 else np.inf

    assert mcdist.minimize(compute_cost, [(-5, 5)], chains=2, workers=1).x[0] == pytest.approx(4.5)


@pytest.mark.slow
@pytest.mark.service
def test_minimize_is_invariant_to_workers_and_resume(tmp_path):
    def cost(x):
        return abs(x - [1, 2]).sum()

    options = {"method": "paper", "samples": 5000, "keep": 40}
    direct = mcdist.minimize(cost, [(-3, 3)] * 2, workers=2, **options)
    partial = mcdist.minimize(cost, [(-3, 3)] * 2, run=tmp_path, max_rounds=1, workers=1, **options)
    resumed = mcdist.minimize(cost, [(-3, 3)] * 2, run=tmp_path, workers=1, **options)
    assert partial.summary["status"] == "stopped" and resumed.x.tolist() == direct.x.tolist()
    assert mcdist.status(tmp_path)["status"] == "converged"
    with pytest.raises(mcdist.InputError, match="other data or bounds"):
        mcdist.minimize(cost, [(-4, 4)] * 2, run=tmp_path, workers=1, **options)
    with pytest.raises(mcdist.InputError, match="differs"):
        mcdist.minimize(rosen, [(-3, 3)] * 2, run=tmp_path, workers=1, **options)


SEARCHES = [{"chains": 2}, {"method": "paper", "samples": 5000, "keep": 40}]


@pytest.mark.parametrize("search", SEARCHES)
def test_minimize_resolves_narrow_range_far_from_zero(search):
    def cost(x):
        return abs(x[0] - (1.7e9 + 123.4))

    result = mcdist.minimize(cost, [(1.7e9, 1.7e9 + 600)], workers=1, **search)
    assert result.x[0] == pytest.approx(1.7e9 + 123.4, abs=1)


@pytest.mark.parametrize(
    "search", [*SEARCHES, {"method": "paper", "samples": 5000, "epsilon": 0.05}]
)
def test_minimize_fixes_parameter_with_equal_bounds(search):
    def cost(x):
        assert x[0] == 0.1
        return (x[1] - 3 * x[0]) ** 2

    result = mcdist.minimize(cost, [(0.1, 0.1), (-2, 2)], workers=1, **search)
    assert result.x[0] == 0.1 and result.x[1] == pytest.approx(0.3, abs=0.02)
    assert result.intervals["std"][0] == 0


@pytest.mark.parametrize("search", SEARCHES)
def test_minimize_marks_parameter_at_bound(search):
    def cost(x):
        return (x[0] - 3) ** 2 + (x[1] + 3) ** 2 + 30 * x[2] ** 2

    result = mcdist.minimize(cost, [(-2, 2)] * 3, workers=1, **search)
    assert ["bound" in note for note in result.intervals["note"]] == [True, True, False]


@pytest.mark.parametrize("method", ["zoom", "paper"])
@pytest.mark.parametrize(("low", "width"), [(1.7e9, 600), (-4e15, 1e3), (0, 1e-40)])
def test_minimize_handles_extreme_offsets_and_widths(method, low, width):
    def cost(x):
        return abs((x[0] - low) / width - 0.37) + abs(x[1] - x[2])

    bounds = {"when": (low, low + width), "fixed": (0.1, 0.1), "free": (-1, 1)}
    budget = {"samples": 5000, "keep": 20} if method == "paper" else {"chains": 1}
    result = mcdist.minimize(cost, bounds, method=method, workers=1, **budget)
    assert (result.parameters["when"] - low) / width == pytest.approx(0.37, abs=0.02)
    assert result.parameters["fixed"] == 0.1 and result.cost == cost(result.x)


@pytest.mark.slow
def test_minimize_run_supports_resume_weights_and_report(tmp_path):
    (tmp_path / "custom.py").write_text("def bowl(x):\n    return 1 + (x[0] - 1000.5) ** 2\n")
    function_spec, run = f"{tmp_path}/custom.py:bowl", tmp_path / "run"
    mcdist.minimize(function_spec, [(1000, 1001)], names=["depth"], chains=1, run=run, workers=1)
    assert "--cost" in run_mcdist("resume", run, "--chains", 2, status=2).stderr
    assert (
        mcdist.resume(run, cost=function_spec, chains=2, workers=1).summary["nodes"][0]["chains"]
        == 2
    )
    table = mcdist.load(run).weights()
    assert table["name"].tolist() == ["depth"]
    assert table["range_low"][0] < 1000.5 < table["range_high"][0]
    mcdist.write_report(run, tmp_path / "report.html")
    assert "depth" in (tmp_path / "report.html").read_text()
    with pytest.raises(mcdist.InputError, match="has no network"):
        mcdist.load(run).predict([[1]])


def test_minimize_rejects_stored_run_if_function_data_changed(tmp_path):
    (tmp_path / "custom.py").write_text(
        "observed = [3.0]\ndef compute_error(x):\n    return abs(x[0] - observed[0])\n"
    )
    compute_error = runpy.run_path(tmp_path / "custom.py")["compute_error"]
    job = {"run": tmp_path / "run", "chains": 1, "workers": 1}
    assert mcdist.minimize(compute_error, [(0, 9)], **job).x[0] == pytest.approx(3)
    compute_error.__globals__["observed"][0] = 7.0
    with pytest.raises(mcdist.InputError, match="values that it reads"):
        mcdist.minimize(compute_error, [(0, 9)], **job)
