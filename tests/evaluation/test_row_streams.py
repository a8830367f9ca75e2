"""Random choices of rows are independent of tables that NumPy generates from the same seed."""

import numpy as np
import pandas as pd
import pytest
import zarr

import mcdist
from mcdist.config import TrainConfig
from mcdist.data.seeds import derive_seed
from mcdist.evaluation.bootstrap import Bootstrap
from mcdist.model.examples import Examples
from mcdist.runs import request, schema
from tests.evaluation.support import ZOOM_OPTIONS, make_loans, train_run


def make_uniform_table(seed):
    x = np.random.default_rng(seed).random(1000)
    return pd.DataFrame({"x": x, "y": x})


@pytest.mark.parametrize("seed", [0, 1, 42])
def test_held_out_rows_are_independent_of_default_rng(seed):
    settings = TrainConfig(target="y", test=0.2, validation=0.2, seed=seed)
    for split in mcdist.build_network_setup(make_uniform_table(seed), settings).subsets.values():
        assert split.targets.mean() == pytest.approx(0.5, abs=0.08)


def test_folds_and_permutations_use_derived_seed():
    setup = mcdist.build_network_setup(
        make_uniform_table(0), TrainConfig(target="y", cv=2, shuffles=1)
    )
    assert setup.method.seed == 0
    assert setup.resampling.method.seed == setup.architecture.row_seed == derive_seed("rows", 0)
    # A changed value would change every seeded result.
    assert derive_seed("rows", 0) == 2313340077


def test_bootstrap_is_independent_of_default_rng():
    targets = np.random.default_rng(0).integers(500, size=500)
    examples, resamples = Examples(np.zeros((500, 0)), targets[:, None], np.ones(500)), []

    def record_rows(rows, resample):
        resamples.append(rows)
        return {}

    Bootstrap(examples, False, resample_count=1).compute_intervals(record_rows)
    assert abs(np.corrcoef(resamples[1], targets)[0, 1]) < 0.2


def test_importance_is_independent_of_default_rng():
    """Rows that `default_rng(0).permutation` unsorted must not be sorted again by the same one."""
    x = np.argsort(np.random.default_rng(0).permutation(20_000)) / 20_000
    table = pd.DataFrame({"x": x, "y": x})
    importance = train_run(table[:500], ZOOM_OPTIONS).importance(table)["importance"]
    assert importance == pytest.approx([2 * x.var()], rel=0.1)


@pytest.mark.slow
def test_continue_keeps_rows_of_run_without_row_seed(tmp_path, monkeypatch):
    options = {"test": 0.2, "cv": 2, "shuffles": 1, "seed": 3, "run": tmp_path}
    to_json = schema.architecture_to_json
    with monkeypatch.context() as patch:
        patch.setattr(request, "derive_seed", lambda purpose, seed: seed)
        patch.setattr(
            schema,
            "architecture_to_json",
            lambda value: {key: item for key, item in to_json(value).items() if key != "row_seed"},
        )
        first = train_run(make_loans(300), **options)
    assert "row_seed" not in zarr.open_group(tmp_path / "setup", mode="r").attrs["architecture"]
    second = train_run(make_loans(300), continues=True, **options)
    assert second.summary == first.summary
    assert second.setup.resampling.method.seed == 3
    np.testing.assert_array_equal(second.subsets["test"].inputs, first.subsets["test"].inputs)
    with pytest.raises(mcdist.InputError, match="other settings"):
        train_run(make_loans(300), continues=True, **options | {"seed": 4})
