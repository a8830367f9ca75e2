"""--group: rows that share a value stay on one side of every split."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import stats
from sklearn.model_selection import GroupKFold, cross_validate

import mcdist
from mcdist.config import TrainConfig
from mcdist.data.options import SplitOptions
from mcdist.data.splitting import split_rows
from mcdist.evaluation.baselines import LINEAR, fit_baselines, predict_out_of_fold
from mcdist.evaluation.bootstrap import UNIT_RANGE, Bootstrap
from mcdist.evaluation.permutation_test import permute_rows
from mcdist.methods.samplers.design_effect import DesignEffect
from mcdist.methods.samplers.subsampling import select_fold_rows
from mcdist.model.examples import Examples
from mcdist.runs.resampler import Resampler

BRIEF = {"target": "y", "group": "id", "sweeps": 30, "workers": 1}


def make_panel(group_count=60, size=5):
    """Return a table in which the integer part of the target `y` / 100 is the row's group."""
    random, ids = np.random.default_rng(0), np.repeat(np.arange(group_count), size)
    x = random.normal(size=len(ids))
    return pd.DataFrame({"id": [f"c{i}" for i in ids], "x": x, "y": 100 * ids + 50 + x})


def build_setup(table, **options):
    return mcdist.build_network_setup(table, TrainConfig(target="y", group="id", **options))


def get_ids(examples):
    return set(examples.targets[:, 0] // 100)


def assert_disjoint(*subsets):
    ids = [get_ids(subset) for subset in subsets]
    assert all(ids) and sum(map(len, ids)) == len(set().union(*ids))


@pytest.mark.parametrize("options", [{}, {"ordered": True, "gap": 3}])
def test_subsets_and_folds_share_no_group(options):
    setup = build_setup(make_panel(61, 7), test=0.2, validation=0.2, cv=3, **options)
    assert [column.name for column in setup.architecture.encoding.columns] == ["x"]
    assert_disjoint(*setup.subsets.values())
    assert len(get_ids(setup.subsets["test"])) == 12
    for fold in range(3):
        fit = Resampler(setup, setup.resampling).build_fit(fold)
        assert_disjoint(*fit.setup.subsets.values(), fit.held_out, setup.subsets["test"])
        if options:
            assert fit.setup.subsets["validation"].targets.max() < fit.held_out.targets.min()


def test_rows_repeated_by_count_stay_in_their_group():
    table = make_panel().assign(n=3)
    setup = build_setup(table, test=0.2, row_weight="n", row_weight_type="counts")
    assert_disjoint(*setup.subsets.values())
    assert len(setup.subsets["test"]) == 12 * 5 * 3


@pytest.mark.parametrize("ordered", [False, True])
def test_chain_folds_hold_whole_groups_despite_row_limit(ordered):
    problem = build_setup(make_panel(400, 3), ordered=ordered).create_searches()[0].problem
    for fold in range(4):
        rows = select_fold_rows(problem, fold, 4, 200)
        others = np.delete(np.arange(1200), rows)
        assert_disjoint(problem.train.take_rows(rows), problem.train.take_rows(others))
        assert 198 <= len(rows) <= 201


@pytest.mark.parametrize("seed", range(5))
def test_group_split_is_stratified_and_trains_on_every_class(seed):
    groups = np.repeat(np.arange(101), 4)
    classes = (groups >= 90).astype(int) + (groups == 100)
    train, _, test = split_rows(classes, SplitOptions(0.0, 0.2, seed=seed), groups)
    counts = np.bincount(classes[test], minlength=3) // 4
    assert abs(counts[:2] - [18, 2]).max() <= 1
    assert set(classes[train]) == {0, 1, 2}


@pytest.mark.parametrize("seed", range(5))
def test_huge_group_stays_in_training(seed):
    groups = np.append(np.full(500, -1), np.arange(500) // 5)
    _, _, test = split_rows(np.zeros(1000, int), SplitOptions(0.0, 0.2, seed=seed), groups)
    assert len(test) == 200 and groups[test].min() >= 0


def test_long_integer_identifiers_stay_distinct():
    table = make_panel().assign(id=2**60 + np.arange(300) // 5)
    separate = mcdist.build_network_setup(table[["x"]], TrainConfig(), table.y, groups=table.id)
    for setup in (build_setup(table), separate):
        assert len(set(setup.subsets["train"].groups)) == 60


def test_missing_group_values_are_groups_of_one_row():
    table = make_panel()
    table.loc[:9, "id"] = None
    setup = build_setup(table)
    assert len(set(setup.subsets["train"].groups)) == 58 + 10
    assert any("missing in 10 rows" in note for note in setup.notes)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (make_panel(1), {}, "2 or more groups"),
        (make_panel(3), {"cv": 4}, "4 folds need as many groups"),
        (make_panel(2), {"test": 0.5, "validation": 0.5}, "--validation: too few groups"),
        (make_panel(3), {"cv": 4, "ordered": True}, "too few or too unequal"),
        (make_panel().assign(id=None), {}, "has no values"),
        (make_panel().assign(id=np.arange(300) % 60), {"ordered": True}, "recurs after other"),
        (make_panel().drop(columns="id"), {}, "--group: the table has no column"),
    ],
)
def test_invalid_groups_raise_input_error(table, options, message):
    with pytest.raises(mcdist.InputError, match=message):
        build_setup(table, **options)


def test_test_table_warns_of_shared_or_absent_groups():
    table = make_panel()
    setup = build_setup(table[:202], test=table[202:])
    assert len(set(setup.subsets["test"].groups)) == 20
    assert any("3 rows in 1 group of the training table" in note for note in setup.notes)
    setup = build_setup(table[:202], test=table[202:].drop(columns="id"))
    assert any("rows count as independent" in note for note in setup.notes)


def test_level_features_exclude_own_group():
    table = make_panel()
    setup = build_setup(table.assign(address=table.id), categorical="address")
    names, inputs = setup.architecture.encoding.feature_names, setup.subsets["train"].inputs
    for name in ("address~effect", "address~count"):
        assert not inputs[:, names.index(name)].any()


def test_linear_baseline_is_refitted_without_own_group():
    table = make_panel(12)
    setup = build_setup(table.assign(x=table.id))
    train, loss_spec = setup.subsets["train"], setup.architecture.loss_spec
    scores = predict_out_of_fold(fit_baselines(loss_spec, train)[LINEAR], train, np.arange(60))
    assert np.corrcoef(scores[:, 0], train.targets[:, 0])[0, 1] < 0.1


@pytest.mark.parametrize("sizes", [[4] * 30, range(1, 31)])
def test_permutation_exchanges_whole_groups(sizes):
    groups = np.random.default_rng(0).permutation(np.repeat(np.arange(30), sizes))
    sources = permute_rows(len(groups), 1, 0, False, groups)
    pairs = set(zip(groups, groups[sources], strict=True))
    assert sorted(donor for _, donor in pairs) == list(range(30))
    assert sum(group != donor for group, donor in pairs) > 20
    if len(set(sizes)) == 1:
        assert sorted(sources) == list(range(120))


def compute_mean_interval(values, groups, **options):
    examples = Examples(values[:, None], values[:, None], np.ones(len(values)), None, groups)
    return Bootstrap(examples, False, **options).compute_intervals(
        lambda rows, _: {"mean": values[rows].mean()}
    )["mean"]


def test_interval_of_equal_symmetric_groups_is_students():
    means, groups = np.array([-3.0, -1, -0.5, 0.5, 1, 3]) + 10, np.arange(60) % 6
    expected = stats.t.interval(0.95, 5, means.mean(), stats.sem(means))
    assert compute_mean_interval(means[groups], groups) == pytest.approx(expected)
    assert compute_mean_interval(means[groups], 0 * groups) == [None, None]


def test_interval_covers_mean_of_skewed_unequal_groups():
    random, covered_count = np.random.default_rng(0), 0
    for _ in range(400):
        groups = np.repeat(np.arange(30), random.geometric(0.15, 30))
        residuals = random.normal(size=30)[groups] + random.normal(size=len(groups))
        low, high = compute_mean_interval(residuals**2, groups)
        covered_count += low <= 2 <= high
    assert 0.92 <= covered_count / 400 <= 0.98


def test_interval_without_errors_has_width_within_range():
    labels, groups = np.arange(100.0) % 2, np.arange(100) // 5
    examples = Examples(labels[:, None], labels[:, None], np.ones(100), None, groups)
    low, high = Bootstrap(examples, False, adds_pseudo_errors=True).compute_intervals(
        lambda rows, drawn: {"error": np.mean(labels[rows] != drawn.targets[:, 0])},
        {"error": UNIT_RANGE},
    )["error"]
    assert low == 0 and 0.05 <= high <= 0.2  # the rule of three gives 3 / 20 groups


def test_design_effect_matches_moultons_factor():
    random, groups = np.random.default_rng(0), np.arange(5000) // 10
    inputs = random.normal(size=(500, 2))[groups]
    targets = 3 * inputs[:, :1] + random.normal(size=(500, 1))[groups]
    examples = Examples(
        inputs, targets + random.normal(size=(5000, 1)), np.ones(5000), None, groups
    )
    assert DesignEffect.from_examples(examples, 0).compute_factor(1) == pytest.approx(5.5, abs=0.5)
    varying = replace(examples, inputs=random.normal(size=(5000, 2)))
    assert DesignEffect.from_examples(varying, 0).compute_factor(1) < 1.2
    assert DesignEffect.from_examples(replace(examples, groups=None), 0).compute_factor(1) == 1


def test_stored_run_resumes_with_its_groups(tmp_path):
    table = make_panel(20)
    first = mcdist.train(table, run=tmp_path / "run", test=0.25, chains=2, **BRIEF)
    resumed = mcdist.resume(tmp_path / "run", chains=4, workers=1)
    unbroken = mcdist.train(table, test=0.25, chains=4, **BRIEF)
    assert np.array_equal(resumed.predict(table[["x"]]), unbroken.predict(table))
    assert resumed.summary["test_high"] == unbroken.summary["test_high"]
    assert np.array_equal(resumed.subsets["test"].groups, first.subsets["test"].groups)
    with pytest.raises(mcdist.InputError, match="holds a run with"):
        options = BRIEF | {"group": None, "ignore": "id", "test": 0.25, "chains": 2}
        mcdist.train(table, run=tmp_path / "run", continues=True, **options)


def test_evaluate_uses_group_column_or_array():
    table = make_panel(20)
    run = mcdist.train(table, **BRIEF)
    by_column = run.evaluate(table)["intervals"]
    assert by_column == run.evaluate(table[["x", "y"]], groups=table.id)["intervals"]
    assert by_column["r2"][1] <= 1 and by_column["mse"][0] >= 0
    with pytest.warns(mcdist.DataWarning, match="rows count as independent"):
        by_row = run.evaluate(table[["x", "y"]])["intervals"]
    assert np.ptp(by_column["mae"]) > 1.5 * np.ptp(by_row["mae"])


def test_estimator_receives_routed_groups():
    table = make_panel(24)
    with sklearn.config_context(enable_metadata_routing=True):
        model = mcdist.MonteCarloRegressor(sweeps=30).set_fit_request(groups=True)
        options = {"cv": GroupKFold(2), "params": {"groups": table.id}, "return_estimator": True}
        results = cross_validate(model, table[["x"]], table.y, **options)
    for fitted in results["estimator"]:
        train = fitted.run_.subsets["train"]
        pairs = set(zip(train.groups, train.targets[:, 0] // 100, strict=True))
        assert len(pairs) == len(set(train.groups)) == len(get_ids(train)) == 12


def test_groups_array_must_align_with_rows():
    table = make_panel()
    with pytest.raises(mcdist.InputError, match="groups has 299 rows"):
        mcdist.train(table[["x"]], table.y, groups=table.id[1:])
    with pytest.raises(mcdist.InputError, match="different orders"):
        mcdist.MonteCarloClassifier().fit(table[["x"]], table.x > 0, groups=table.id[::-1])
    with pytest.raises(mcdist.InputError, match="not both"):
        mcdist.train(table, target="y", group="id", groups=table.id)
