"""Contributions add up to the prediction, and agree with Shapley values found by enumeration."""

import copy
import math
import pickle

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import mcdist
from mcdist.cli.main import cli
from mcdist.errors import InputError
from mcdist.evaluation.shapley import ShapleySampler

pytestmark = pytest.mark.filterwarnings("ignore::mcdist.DataWarning")
QUICK = {"sweeps": 10, "chains": 1, "workers": 1}


def make_table(row_count=90):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(row_count, 2)), columns=["a", "b"])
    table["shop"] = random.choice(["north", "south", "east"], row_count)
    return table, table.a * 2 + table.b * (table.shop == "north")


def enumerate_shapley_values(predict, row, background):
    """Return the exact values, from the mean prediction of every subset of the columns."""
    count = len(row)
    subsets = np.arange(2**count)[:, None] >> np.arange(count) & 1
    rows = np.where(subsets[:, None], row, background).reshape(-1, count)
    means = predict(rows).reshape(len(subsets), -1).mean(axis=1)
    values = np.zeros(count)
    for subset, members in enumerate(subsets):
        for column in np.flatnonzero(members == 0):
            gain = means[subset | 1 << column] - means[subset]
            values[column] += gain / count / math.comb(count - 1, members.sum())
    return values


@pytest.fixture(scope="module")
def run():
    return mcdist.train(*make_table(), **QUICK)


def test_sampler_is_exact_for_pairwise_interactions():
    def predict(x):
        return (x[:, 0] * x[:, 1] - 2 * x[:, 2] * x[:, 0] + x[:, 3] ** 2)[:, None].astype(float)

    row, *background = np.random.default_rng(0).normal(size=(7, 5)).astype(np.float32)
    expected = enumerate_shapley_values(predict, row, background)
    sampler = ShapleySampler([predict], np.array(background), np.arange(5), 0)
    actual = sampler.compute_contributions(row, 0, expected.sum())
    assert actual == pytest.approx(expected, abs=1e-5) and actual[4] == 0


@pytest.mark.slow
@pytest.mark.parametrize("is_classification", [False, True])
def test_contributions_match_enumeration_over_training_rows(is_classification):
    random = np.random.default_rng(1)
    x = random.normal(size=(300, 8))
    x[:, 1] = 0.7 * (x[:, 0] + x[:, 1])
    y = x[:, 0] * x[:, 2] + np.sin(2 * x[:, 1]) + x[:, 3:].sum(axis=1) / 2
    y = y + random.normal(size=300) > 0 if is_classification else y
    run = mcdist.train(x, y, sweeps=60, workers=1)
    assert len(run.subsets["train"]) == len(x)
    predict = (lambda rows: run.predict_proba(rows)[:, 1]) if is_classification else run.predict
    expected = np.array([enumerate_shapley_values(predict, row, x) for row in x[:3]])
    baseline, *columns = run.explain(x[:3]).values()
    assert np.abs(np.transpose(columns) - expected).sum() < 0.05 * np.abs(expected).sum()
    assert baseline == pytest.approx(predict(x).mean(), abs=0.02 * predict(x).std())


@pytest.mark.parametrize(
    "options",
    [QUICK, QUICK | {"cascade": "chain"}, QUICK | {"bits": 4}],
    ids=["ensemble", "cascade", "quantized"],
)
def test_many_classes_add_up_to_predicted_or_requested_probability(options):
    table, y = make_table()
    run = mcdist.train(table, np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])], **options)
    probabilities = pd.DataFrame(run.predict_proba(table[:5]), columns=run.encoding.classes)
    expected = [probabilities[label][row] for row, label in enumerate(run.predict(table[:5]))]
    assert sum(run.explain(table[:5]).values()) == pytest.approx(expected)
    assert sum(run.explain(table[:5], label="mid").values()) == pytest.approx(probabilities["mid"])
    with pytest.raises(InputError, match="'none' is none of 'low'"):
        run.explain(table, label="none")


def test_exposure_scales_baseline_and_contributions():
    table, y = make_table()
    table["years"] = np.linspace(0.5, 2, len(table))
    counts = np.random.default_rng(0).poisson(np.exp(y / 3) * table.years)
    run = mcdist.train(table, counts, cost="poisson", exposure="years", **QUICK)
    rows = pd.concat([table[:1].assign(years=years) for years in (1, 3)])
    explanation = pd.DataFrame(run.explain(rows))
    assert list(explanation) == ["baseline", "a", "b", "shop"]
    assert explanation.sum(axis=1).tolist() == pytest.approx(run.predict(rows))
    assert explanation.iloc[1].tolist() == pytest.approx(3 * explanation.iloc[0])


def test_explanation_is_independent_of_other_rows(run):
    table, _ = make_table()
    alone = run.explain(table.iloc[4].to_dict())
    assert {name: [values[4]] for name, values in run.explain(table[:9]).items()} == {
        name: values.tolist() for name, values in alone.items()
    }


def test_single_background_row_gives_difference_from_it(run):
    reference = {"a": 0.5, "b": 0.1, "shop": "east"}
    explanation = run.explain(reference | {"a": -1.0}, background=reference)
    difference = run.predict(reference | {"a": -1.0}) - run.predict(reference)
    expected = [*run.predict(reference), *difference, 0, 0]
    assert np.concatenate(list(explanation.values())) == pytest.approx(expected)


def test_pickle_explains_alike_without_any_training_row(run):
    table, _ = make_table()
    loaded = pickle.loads(pickle.dumps(run))
    np.testing.assert_equal(loaded.explain(table[:3]), run.explain(table[:3]))
    assert not (loaded.background[:, None] == run.subsets["train"].inputs).all(axis=2).any()


def test_pickle_of_earlier_release_asks_for_background(run):
    table, old = make_table()[0], copy.copy(run)
    old.__setstate__({key: item for key, item in run.__getstate__().items() if key != "background"})
    with pytest.raises(InputError, match="pass a table as `background`"):
        old.explain(table)
    explanation = old.explain(table[:2], background=table, precise=True)
    assert sum(explanation.values()) == pytest.approx(run.predict(table[:2]))


def test_command_keeps_input_column_named_baseline(tmp_path):
    table, y = make_table()
    table = table.rename(columns={"a": "baseline"})
    table[:4].to_csv(tmp_path / "new.csv", index=False)
    run = mcdist.train(table, y, run=tmp_path / "run", **QUICK)
    result = CliRunner().invoke(cli, ["explain", str(tmp_path / "run"), str(tmp_path / "new.csv")])
    header, *lines = result.stdout.splitlines()
    assert header == "baseline_,baseline,b,shop"
    assert np.loadtxt(lines, delimiter=",").sum(axis=1) == pytest.approx(run.predict(table[:4]))


def test_regressor_importances_follow_columns_of_x():
    x = np.random.default_rng(0).normal(size=(200, 3)) * [0, 1, 1]
    y = np.column_stack([3 * x[:, 1] + x[:, 2], -3 * x[:, 1] + x[:, 2]])
    regressor = mcdist.MonteCarloRegressor((), sweeps=30, chains=1)
    assert not hasattr(regressor, "feature_importances_")
    regressor.fit(x, y)
    slopes = regressor.predict(np.eye(3)) - regressor.predict(np.zeros((1, 3)))
    spreads = np.abs(x - x.mean(axis=0)).mean(axis=0)
    expected = spreads * np.abs(slopes / regressor.predict(x).std(axis=0)).mean(axis=1)
    assert regressor.feature_importances_ == pytest.approx(expected / expected.sum(), abs=0.03)
    total = sum(regressor.explain(x[:3], target=1).values())
    assert total == pytest.approx(regressor.predict(x[:3])[:, 1])


def test_classifier_explains_requested_class():
    table, y = make_table()
    classifier = mcdist.MonteCarloClassifier(sweeps=10, chains=1).fit(table, y > 0)
    for label, expected in zip([False, None], classifier.predict_proba(table[:3]).T, strict=True):
        assert sum(classifier.explain(table[:3], label).values()) == pytest.approx(expected)
