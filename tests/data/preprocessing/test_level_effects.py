"""Level effects and missing indicators: what they learn, and that no target leaks into them."""

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.config import TrainConfig
from mcdist.data.preprocessing.encoder import RawRows
from mcdist.runs.request import build_network_setup

ROW_COUNT, LEVEL_COUNT = 1200, 100
EFFECTS = np.random.default_rng(0).normal(size=LEVEL_COUNT)
BUDGET = {"sweeps": 40, "workers": 1}


def make_table(seed, row_count=ROW_COUNT):
    """Return a table, and its expected targets. The noise has variance 0.25."""
    random = np.random.default_rng(seed)
    codes, size = random.integers(LEVEL_COUNT, size=row_count), random.normal(size=row_count)
    expected = EFFECTS[codes] + size
    shops = [f"shop {code}" for code in codes]
    targets = expected + random.normal(0, 0.5, row_count)
    return pd.DataFrame({"shop": shops, "size": size, "y": targets}), expected


def build_encoder(table, **options):
    """Return a function from targets to the training features, in the table's order."""
    encoding = build_network_setup(table, TrainConfig(target="y", **options)).architecture.encoding
    codes = table["shop"].map(encoding.columns[0].categories.index).to_numpy(float)

    def encode_rows(targets):
        rows = RawRows(
            [codes, table["size"].to_numpy()], targets[:, None], np.ones(len(table)), None
        )
        return encoding.fit_transforms(rows).encode_training_rows(rows)

    return encode_rows


@pytest.mark.parametrize("class_count", [0, 2, 20])
def test_own_target_does_not_reach_features(class_count):
    table = make_table(0)[0]
    if class_count:
        table["y"] = pd.qcut(table["y"], class_count, labels=False)
    encode_rows = build_encoder(table, task="classify" if class_count else "regress")
    targets = table["y"].to_numpy(float)
    before = encode_rows(targets)
    for row in (0, 500, ROW_COUNT - 1):
        changed = targets.copy()
        changed[row] = (changed[row] + 1) % class_count if class_count else changed[row] + 3
        after = encode_rows(changed)
        np.testing.assert_array_equal(after[row], before[row])
        assert (after != before).any()


def test_later_targets_do_not_reach_ordered_features():
    table = make_table(0)[0]
    encode_rows, targets = build_encoder(table, ordered=True), table["y"].to_numpy()
    before, after = encode_rows(targets), encode_rows(np.r_[targets[:710], -5 * targets[710:]])
    np.testing.assert_array_equal(after[:711], before[:711])
    assert (after[800:] != before[800:]).any()


def test_test_targets_do_not_reach_any_features():
    (table, _), (test, _) = make_table(0), make_table(1, 300)
    setups = [
        build_network_setup(table, TrainConfig(target="y", test=test.assign(y=targets)))
        for targets in (test["y"], -test["y"])
    ]
    for subset in ("train", "test"):
        np.testing.assert_array_equal(*(setup.subsets[subset].inputs for setup in setups))


def test_level_effects_approach_the_best_linear_predictor():
    run, (test, expected) = mcdist.train(make_table(0)[0], target="y", **BUDGET), make_table(1)
    # Twelve rows to a level leave a variance of about 0.25 / 12 in its effect.
    assert np.mean((run.predict(test) - expected) ** 2) < 0.05
    with pytest.warns(mcdist.DataWarning, match="shop"):
        unknown = run.predict(test.assign(shop="new"))
    assert np.mean(unknown - test["size"]) == pytest.approx(EFFECTS.mean(), abs=0.25)


def test_noise_levels_neither_hurt_nor_look_predictive():
    random = np.random.default_rng(3)
    table = make_table(0, 2000)[0].assign(
        shop=[f"s{code}" for code in random.integers(500, size=2000)]
    )
    table["y"] = table["size"] + random.normal(size=2000)
    with_noise, without = (
        mcdist.train(table, target="y", test=0.4, ignore=ignore, **BUDGET).summary
        for ignore in ([], ["shop"])
    )
    assert with_noise["test_cost"] < 1.02 * without["test_cost"]
    assert with_noise["validation_cost"] > 0.95 * without["validation_cost"]


def test_missing_value_carries_its_own_effect():
    random = np.random.default_rng(0)
    income, is_missing = random.normal(size=600), random.random(600) < 0.2
    targets = np.where(is_missing, 4.0, income) + random.normal(0, 0.1, 600)
    table = pd.DataFrame({"income": np.where(is_missing, np.nan, income), "y": targets})
    run = mcdist.train(table, target="y", **BUDGET)
    predictions = run.predict(pd.DataFrame({"income": [np.nan, np.nanmean(table["income"])]}))
    np.testing.assert_allclose(predictions, [4, np.nanmean(table["income"])], atol=0.15)
