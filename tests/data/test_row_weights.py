import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import mcdist
from mcdist.config import TrainConfig
from mcdist.data.row_weights import repeat_rows
from mcdist.runs.request import build_network_setup


def make_shops(shop_count=6, total=200):
    rates = np.linspace(0.1, 0.9, shop_count)
    counts = np.rint(total * np.column_stack([rates, 1 - rates])).astype(int).ravel()
    shops = np.repeat([f"shop{index}" for index in range(shop_count)], 2)
    return pd.DataFrame({"shop": shops, "y": ["yes", "no"] * shop_count, "n": counts}), rates


def make_survey(row_count, seed=0):
    random = np.random.default_rng(seed)
    table = pd.DataFrame({name: random.integers(0, 4, row_count) for name in "abcd"})
    return table.assign(y=random.random(row_count) < 0.5, n=random.integers(500, 3000, row_count))


def get_weight_type(table, **options):
    notes = build_network_setup(table, TrainConfig(target="y", row_weight="n", **options)).notes
    (note,) = (note for note in notes if note.startswith("Row weights are read as"))
    return note.split()[5].rstrip(":")


@pytest.mark.parametrize("options", [{}, {"test": 0.25, "cv": 3}, {"method": "zoom", "hidden": 0}])
@pytest.mark.slow
def test_count_weights_are_equivalent_to_repeated_rows(options):
    table, rates = make_shops()
    options = options | {"target": "y", "workers": 1}
    counted = mcdist.train(table, row_weight="n", **options)
    repeated = mcdist.train(table.loc[table.index.repeat(table["n"]), ["shop", "y"]], **options)
    assert counted.predict_proba(table).tolist() == repeated.predict_proba(table).tolist()
    assert counted.predict_proba(table)[::2, 1] == pytest.approx(rates, abs=0.06)
    assert counted.evaluate(table)["rows"] == table["n"].sum()


def test_identifier_of_aggregated_rows_is_excluded():
    table, _ = make_shops(20)
    setup = build_network_setup(
        table.assign(id=np.arange(1, 41)), TrainConfig(target="y", row_weight="n")
    )
    assert [column.name for column in setup.architecture.encoding.columns] == ["shop"]
    assert len(setup.subsets["train"]) == table["n"].sum()


def test_huge_counts_keep_proportions_within_limit():
    counts = np.array([3.0, 1e9, 5e11])
    rows, weights = repeat_rows(counts, 1000)
    assert len(rows) <= 1003 and np.bincount(rows, weights) == pytest.approx(counts)


def test_weight_type_is_inferred_unless_given():
    shops, survey = make_shops()[0], make_survey(300)
    incomes = survey.assign(y=np.random.default_rng(0).lognormal(size=300))
    assert get_weight_type(shops) == "counts"
    assert get_weight_type(shops, row_weight_type="relative") == "relative"
    assert get_weight_type(shops.assign(n=shops["n"] + 0.5)) == "relative"
    assert get_weight_type(survey) == get_weight_type(incomes) == "relative"
    assert (
        get_weight_type(survey.assign(n=survey["n"] // 500), row_weight_type="counts") == "counts"
    )
    with pytest.raises(mcdist.InputError, match="counts or relative, not 'survey'"):
        get_weight_type(shops, row_weight_type="survey")


@pytest.mark.slow
def test_large_survey_weights_do_not_make_model_overconfident():
    run, new = mcdist.train(make_survey(400), target="y", row_weight="n"), make_survey(2000, 1)
    assert log_loss(new["y"], run.predict_proba(new)) < np.log(2) + 0.015
