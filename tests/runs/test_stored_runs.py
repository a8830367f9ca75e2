import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr

import mcdist
from mcdist.errors import RunExistsError
from tests.support import IRIS, XOR, build_search

ARCHIVE = Path(__file__).with_name("format-1.zip")
PAPER = {"method": "paper", "hidden": 2, "samples": 20_000, "keep": 20, "task": "regress"}


def get_newest_checkpoint(directory):
    return zarr.open_group(directory, mode="r").attrs["checkpoints"][0]["path"]


@pytest.mark.slow
def test_stored_run_opens_in_zarr_and_xarray(tmp_path):
    run = mcdist.train(*XOR, run=tmp_path, workers=1, **PAPER)
    dataset = xarray.open_zarr(tmp_path, group=get_newest_checkpoint(tmp_path), consolidated=False)
    assert dataset.attrs["summary"]["status"] == "converged"
    np.testing.assert_allclose(dataset.kept.mean("draw"), run.weights()["estimate"], atol=1e-5)
    assert xarray.open_zarr(tmp_path, group="setup", consolidated=False).train_inputs.shape == (
        4,
        2,
    )


@pytest.mark.slow
def test_damaged_checkpoint_falls_back_to_previous(tmp_path):
    expected = mcdist.train(*XOR, run=tmp_path, workers=1, **PAPER).weights()["estimate"]
    next(
        path
        for path in (tmp_path / get_newest_checkpoint(tmp_path) / "weights" / "c").rglob("*")
        if path.is_file()
    ).unlink()
    assert mcdist.status(tmp_path)["status"] == "interrupted"
    assert mcdist.resume(tmp_path, workers=1).weights()["estimate"].tolist() == expected.tolist()


def test_train_never_overwrites_and_continues_only_same_job(tmp_path):
    first = mcdist.train(*XOR, run=tmp_path, workers=1, **PAPER).summary
    with pytest.raises(RunExistsError, match="already holds a run"):
        mcdist.train(*XOR, run=tmp_path, workers=1, **PAPER)
    with pytest.raises(mcdist.InputError, match="other data"):
        mcdist.train(XOR[0], 1 - XOR[1], run=tmp_path, continues=True, workers=1, **PAPER)
    assert mcdist.train(*XOR, run=tmp_path, continues=True, workers=1, **PAPER).summary == first


@pytest.mark.parametrize("options", [PAPER, {"method": "zoom", "chains": 2, "hidden": 2}])
@pytest.mark.slow
@pytest.mark.service
def test_saved_samples_hold_every_cost_and_change_no_weight(options, tmp_path):
    run = mcdist.train(*IRIS, run=tmp_path, save_samples=True, workers=2, **options)
    plain = mcdist.train(*IRIS, workers=1, **options)
    assert run.weights()["estimate"].tolist() == plain.weights()["estimate"].tolist()
    samples = xarray.open_zarr(tmp_path, group="samples", consolidated=False).to_dataframe()
    assert (
        len(samples.drop_duplicates(["stream", "index"])) == len(samples) == run.summary["samples"]
    )
    if options is PAPER:
        paper, subsample = build_search(*IRIS, **options), samples[::97]
        assert (
            paper.problem.compute_costs(paper.generate_draws(subsample["index"])).tolist()
            == subsample.cost.tolist()
        )


@pytest.mark.parametrize("name", ["paper", "zoom", "cascade"])
@pytest.mark.slow
def test_format_1_runs_open_predict_and_resume(name, tmp_path):
    """The archive holds unfinished runs. It is never regenerated: a new format gets a new one."""
    shutil.unpack_archive(ARCHIVE, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    run = mcdist.load(tmp_path / name)
    assert run.predict(np.array(expected["inputs"])).tolist() == pytest.approx(expected[name])
    before = run.summary
    after = mcdist.resume(tmp_path / name, time="1h", workers=1)
    assert after.summary["status"] == "converged" and after.summary["samples"] > before["samples"]
    if name == "paper":  # it stores draws as indices, which must keep their meaning
        assert after.weights()["estimate"].tolist() == pytest.approx(expected["unbroken paper"])


def test_pickled_run_predicts_without_training_rows():
    run = mcdist.train(*IRIS, chains=1, workers=1)
    pickled = pickle.dumps(run)
    assert run.subsets["train"].inputs[:5].tobytes() not in pickled
    assert pickle.loads(pickled).predict(IRIS[0]).tolist() == run.predict(IRIS[0]).tolist()


@pytest.mark.slow
def test_saved_samples_have_unique_keys_after_repeated_last_stage(tmp_path):
    def make_cost(floor):
        return lambda x: floor + x[0] * x[0] + abs(x[1])

    counts = []
    # More chains, and then another cost: each makes zoom repeat its last stage.
    for chains, floor in ((1, 1), (2, 1), (2, 5)):
        options = {"chains": chains, "save_samples": True, "accept_changed": True, "workers": 1}
        mcdist.minimize(make_cost(floor), [(-5, 5), (-5, 5)], run=tmp_path, **options)
        samples = zarr.open_group(tmp_path / "samples", mode="r")
        keys = np.column_stack([samples["stream"][:], samples["index"][:]])
        assert len(np.unique(keys, axis=0)) == len(keys)
        counts.append(len(keys))
    assert 0 < counts[0] < counts[1] < counts[2]
