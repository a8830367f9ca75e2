"""Each likelihood estimates what its cost asks for, through the public interfaces."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import TweedieRegressor
from sklearn.metrics import mean_pinball_loss, mean_tweedie_deviance

import mcdist
from mcdist import InputError, MonteCarloRegressor, per_row
from tests.export.support import READERS
from tests.oracle import DEVIANCE_POWERS
from tests.support import read_cli_summary, read_cli_table

NOISES = {
    "gaussian": lambda random, means: abs(means + random.normal(0, 2, len(means))),
    "lognormal": lambda random, means: means * random.lognormal(-0.5, 1, len(means)),
    "zero-inflated": lambda random, means: (
        (random.random(len(means)) < means / 300) * random.gamma(2, 150, len(means))
    ),
    "heteroscedastic": lambda random, means: means * random.gamma(4, 1 / 4, len(means)),
}


def train_model(table, **options):
    return mcdist.train(table, **{"target": "y", "workers": 1} | options)


def make_policies(row_count, seed=0):
    """Return a table with Poisson counts, and their true rates."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame({"x": random.normal(size=row_count), "z": random.normal(size=row_count)})
    table["years"] = random.uniform(0.1, 4, row_count)
    rates = np.exp(0.5 * table["x"] + 1).to_numpy()
    return table.assign(y=random.poisson(rates * table["years"])), rates


@pytest.mark.parametrize(
    ("cost", "noise"),
    [
        (cost, noise)
        for cost in ("mse", *DEVIANCE_POWERS)
        for noise in (*NOISES, "rare-effect")
        if (cost, noise) != ("gamma", "zero-inflated")
    ],
)
@pytest.mark.slow
def test_group_means_are_within_sampling_error(cost, noise):
    random, is_rare = np.random.default_rng(0), noise == "rare-effect"
    groups = random.choice(3, 1500, p=[0.5, 0.49, 0.01] if is_rare else [0.4, 0.4, 0.2])
    means = np.array([10.0, 12, 60] if is_rare else [7.0, 30, 90])[groups]
    table = pd.DataFrame({"group": np.array(list("abc"))[groups], "x": random.normal(size=1500)})
    table["y"] = NOISES.get(noise, NOISES["gaussian"])(random, means)
    table["error"] = train_model(table, cost=cost).predict(table) - means
    by_group = table.groupby("group")
    tolerances = 3 * by_group["y"].sem()
    if power := DEVIANCE_POWERS.get(cost):  # one standard error, under the deviance's own variance
        dispersion = np.mean((table["y"] - means) ** 2 / means**power)
        variances = dispersion * by_group["y"].mean() ** power / by_group.size()
        tolerances = np.maximum(tolerances, variances**0.5)
    assert (abs(by_group["error"].mean()) < tolerances).all()


@pytest.mark.slow
def test_mse_keeps_rare_effect_on_signed_targets():
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(3000, 3)), columns=list("abc"))
    table["flag"] = np.where(np.arange(3000) < 8, "yes", "no")
    table["y"] = table["a"] + 50 * (table["flag"] == "yes") + random.normal(size=3000)
    new = pd.DataFrame({"a": 0, "b": 0, "c": 0, "flag": ["yes", "no"]})
    assert train_model(table).predict(new) == pytest.approx([50, 0], abs=1.5)


@pytest.mark.parametrize("quantile", [0.01, 0.99])
@pytest.mark.slow
def test_tail_quantile_does_not_overfit(quantile):
    random = np.random.default_rng(0)
    inputs = random.uniform(size=(12_000, 2))
    targets = (1 + 3 * inputs[:, 0]) * random.lognormal(size=12_000) * np.sign(quantile - 0.5)
    model = MonteCarloRegressor(cost="pinball", quantile=quantile)
    predictions = model.fit(inputs[:2000], targets[:2000]).predict(inputs[2000:])
    assert np.mean(targets[2000:] < predictions) == pytest.approx(quantile, abs=0.006)
    constant = np.full(10_000, np.quantile(targets[:2000], quantile))
    loss, constant_loss = (
        mean_pinball_loss(targets[2000:], values, alpha=quantile)
        for values in (predictions, constant)
    )
    assert loss < constant_loss


@pytest.mark.parametrize("method", ["mcmc", "zoom"])
@pytest.mark.parametrize("cost", DEVIANCE_POWERS)
@pytest.mark.slow
def test_linear_model_matches_scikit_learn_glm(cost, method):
    random, power = np.random.default_rng(0), DEVIANCE_POWERS[cost]
    inputs = random.normal(size=(800, 2))
    targets = np.exp(9 + 0.5 * inputs[:, 0] - 0.2 * inputs[:, 1]) * random.gamma(5, 0.2, 800)
    options = {"validation": 0} if method == "zoom" else {}
    model = MonteCarloRegressor((), cost=cost, method=method, scale=False, **options)
    weights = model.fit(inputs, targets).run_.weights()["estimate"]
    reference = TweedieRegressor(power=power, alpha=0, solver="newton-cholesky").fit(
        inputs, targets
    )
    assert weights == pytest.approx([*reference.coef_, reference.intercept_], abs=0.01)
    expected = mean_tweedie_deviance(targets, reference.predict(inputs), power=power)
    assert model.run_.summary["baselines"]["linear"]["train"] == pytest.approx(expected, rel=1e-3)


@pytest.mark.slow
def test_exposure_multiplies_predictions_in_every_interface(tmp_path):
    (table, _), (new, rates) = make_policies(1500), make_policies(2000, seed=1)
    table.to_csv(path := tmp_path / "policies.csv", index=False)
    options = ["--target", "y", "--exposure", "years", "--workers", 1, "--run", tmp_path / "run"]
    assert read_cli_summary("train", path, *options)["cost"] == "poisson"
    run = mcdist.load(tmp_path / "run")
    predictions = run.predict(new)
    assert np.median(abs(predictions / new["years"] / rates - 1)) < 0.04
    assert run.predict(new.assign(years=new["years"] * 64)) == pytest.approx(64 * predictions)
    assert run.predict(new.assign(years=0)).max() == 0
    printed = read_cli_table("predict", tmp_path / "run", path)["prediction"]
    assert printed.to_numpy() == pytest.approx(run.predict(table), rel=1e-6)
    model = MonteCarloRegressor(exposure=2).fit(table.drop(columns="y").to_numpy(), table["y"])
    assert model.predict(new.drop(columns="y").to_numpy()) == pytest.approx(predictions, rel=0.2)
    for cost, power in (("poisson", 1), ("mse", 0), ("tweedie", 1.5)):
        metrics = run.evaluate(new, cost=cost)
        expected = mean_tweedie_deviance(new["y"], predictions, power=power)
        assert metrics["cost"] == pytest.approx(expected, rel=1e-4)
        assert metrics["mae"] == pytest.approx(abs(new["y"] - predictions).mean(), rel=1e-4)
    mcdist.write_report(run, tmp_path / "report.html")
    assert "poisson deviance" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_exposure_is_honored_in_test_rows_and_folds():
    table, rates = make_policies(900)
    summary = train_model(table, exposure="years", test=0.3, cv=3).summary
    expected = mean_tweedie_deviance(table["y"], rates * table["years"], power=1)
    for key in ("validation_cost", "test_cost", "cv_cost"):
        assert summary[key] == pytest.approx(expected, rel=0.15)


def test_rows_with_zero_exposure_are_dropped_with_warning():
    table, _ = make_policies(100)
    table.loc[:4, "years"] = 0
    with pytest.warns(mcdist.DataWarning, match="5 rows with zero exposure"):
        assert train_model(table, exposure="years", sweeps=20).summary["rows"] == {"train": 95}


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"y": -1}, {"cost": "poisson"}, "zero or more, but the lowest in 'y' is -1"),
        ({"y": 0}, {"cost": "gamma"}, "above zero .--cost tweedie allows zero"),
        ({"years": -1}, {"exposure": "years"}, "negative exposure"),
        ({"years": np.nan}, {"exposure": "years"}, "the exposure 'years' is missing"),
        ({}, {"exposure": "y"}, "both --target and --exposure"),
        ({}, {"exposure": "years", "cost": "mae"}, "--exposure goes with --cost poisson"),
        ({}, {"cost": "tweedie", "tweedie_power": 2}, "from 1.01 to 1.99"),
        ({}, {"cost": "poisson", "bits": 8}, "cannot apply the link"),
    ],
)
def test_invalid_deviance_input_is_rejected(changes, options, message):
    table, _ = make_policies(60)
    for name, value in changes.items():
        table.loc[3, name] = value
    with pytest.raises(InputError, match=message):
        train_model(table, **options)


@per_row
def compute_log_link_poisson_loss(truth, log_mean):
    return np.exp(log_mean) - truth * log_mean


@per_row
def compute_poisson_loss(truth, mean):
    return mean - truth * np.log(mean)


@per_row
def compute_log_link_gamma_loss(truth, log_mean):
    return truth * np.exp(-log_mean) + log_mean


def compute_mean_poisson_loss(truth, log_mean):
    return np.mean(np.exp(log_mean) - truth * log_mean)


@pytest.mark.parametrize(
    ("cost", "inverse_link", "level"),
    [
        (compute_log_link_poisson_loss, np.exp, 2),
        (compute_poisson_loss, np.abs, 3),
        (compute_log_link_gamma_loss, np.exp, 1e6),
        (compute_mean_poisson_loss, np.exp, 500),
    ],
)
@pytest.mark.slow
def test_custom_loss_of_prediction_and_target_estimates_mean(cost, inverse_link, level):
    random = np.random.default_rng(0)
    inputs = random.uniform(-1, 1, (500, 2))
    means = level * np.exp(inputs[:, 0])
    run = mcdist.train(inputs, random.poisson(means), cost=cost, task="regress", workers=1)
    assert np.mean(abs(inverse_link(run.predict(inputs)) / means - 1)) < 0.1


@pytest.mark.slow
def test_custom_loss_without_minimum_is_not_sampled():
    inputs = np.random.default_rng(0).normal(size=(80, 2))
    with pytest.raises(InputError, match="a finite minimum over the prediction"):
        mcdist.train(inputs, inputs[:, 0], cost=per_row(lambda y, p: -y * p), method="mcmc")


@pytest.mark.slow
@pytest.mark.service
def test_log_link_is_chosen_for_skewed_target_and_survives_export_and_start(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"x": random.uniform(0, 4, 400)})
    table["y"] = np.exp(table["x"]) * random.lognormal(0, 0.4, 400)
    run = train_model(table, cv=2, run=tmp_path / "run")
    assert run.summary["link"] == "log" and run.summary["cost"] == "mse"
    predictions = mcdist.load(tmp_path / "run").predict(table)
    error = np.mean((predictions - table["y"]) ** 2)
    assert run.summary["train_cost"] == pytest.approx(error, rel=1e-4)
    assert run.summary["cv_cost"] == pytest.approx(error, rel=0.3)
    for format_name, read in READERS.items():
        mcdist.export_model(run, path := tmp_path / f"model.{format_name}")
        _, exported = read(path, table)
        assert exported[:, 0] == pytest.approx(predictions, rel=1e-4)
    continued = train_model(table, start=run, chains=1)
    assert np.median(abs(continued.predict(table) / predictions - 1)) < 0.1
    assert train_model(table, link="identity", sweeps=20).summary["link"] is None
    assert (
        train_model(table.assign(y=table["x"] + 5 + random.normal(size=400))).summary["link"]
        is None
    )
