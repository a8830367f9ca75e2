"""Every export applies the cost's link and the exposure, or raises."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mcdist
from mcdist.kernel.elementary import softplus
from mcdist.kernel.lanes import F32, I32
from mcdist.model.costs import COSTS
from mcdist.model.links import LINKS
from tests.export.quantized_support import run_c_program
from tests.export.support import READERS, predict_with_onnx, train_small_run

pytestmark = pytest.mark.service

TOY_LINKS = {
    "softplus": lambda outputs: [softplus(output) for output in outputs],
    "root": lambda outputs: [abs(output).sqrt().where(output > 0.0, 0.5) for output in outputs],
}
UNEXPORTABLE_LINKS = {
    "combines several outputs": LINKS["probabilities"],
    "does not treat every output alike": lambda outputs: [outputs[0], -outputs[1]],
    "no cast fptosi": lambda outputs: [z.cast("fptosi", I32).cast("sitofp", F32) for z in outputs],
}


def make_claims():
    rng = np.random.default_rng(0)
    age, years = rng.normal(size=120), rng.uniform(0.5, 3, 120)
    means = years * np.exp(1 + 0.5 * age)
    claims, paid = rng.poisson(means) + 0.0, rng.gamma(2, means)
    region = np.resize(["north", "south"], 120)
    return pd.DataFrame(
        {"age": age, "region": region, "years": years, "paid": paid, "claims": claims}
    )


def assert_exports_predict(run, frame, directory):
    expected = run.predict(frame).reshape(len(frame), -1)
    for name, read in READERS.items():
        mcdist.export_model(run, directory / f"model.{name}")
        actual = read(directory / f"model.{name}", frame)[1]
        tolerance = 1e-4 if name == "json" else 1e-14
        np.testing.assert_allclose(actual, expected, rtol=tolerance, err_msg=name)


def replace_link(monkeypatch, link, name, **changes):
    """Give the cost mse this link, as a newly registered cost would have it."""
    monkeypatch.setitem(LINKS, name, link)
    monkeypatch.setitem(COSTS, "mse", replace(COSTS["mse"], link=name, **changes))


@pytest.mark.parametrize(
    "options",
    [
        {"cost": "poisson", "exposure": "years"},
        {"cost": "gamma", "target": "paid"},
        {"cost": "tweedie", "target": ["paid", "claims"], "exposure": "years"},
    ],
    ids=str,
)
def test_log_link_and_exposure_are_exported(options, tmp_path):
    frame = make_claims()
    run = train_small_run(frame, method=None, sweeps=20, vote=3, **options)
    frame.loc[0, "years"] = 0
    assert_exports_predict(run, frame, tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    assert (document["format_version"], document["task"]) == (3, "regress-with-link")


def test_invalid_exposure_gives_no_prediction(tmp_path):
    frame = make_claims()[["age", "years", "claims"]]
    run = train_small_run(frame, method=None, sweeps=5, exposure="years")
    for suffix in ("c", "onnx"):
        mcdist.export_model(run, tmp_path / f"model.{suffix}")
    rows = frame.head(4).assign(years=[np.nan, -1, np.inf, 2])
    assert np.isnan(predict_with_onnx(tmp_path / "model.onnx", rows)[1][:, 0]).tolist() == [
        1,
        1,
        1,
        0,
    ]
    main = """
        double missing[] = {0, NAN}, negative[] = {0, -1}, out[1];
        return mcdist_predict(missing, out) != -1 || mcdist_predict(negative, out) != -1;
    """
    run_c_program(tmp_path, f'#include "model.c"\nint main(void) {{{main}}}\n')


@pytest.mark.parametrize("estimates_target", [True, False])
@pytest.mark.parametrize("name", TOY_LINKS)
def test_newly_registered_link_is_exported(name, estimates_target, tmp_path, monkeypatch):
    frame = make_claims()
    run = train_small_run(frame, method=None, sweeps=5, target=["paid", "claims"])
    without_link = run.predict(frame)
    replace_link(monkeypatch, TOY_LINKS[name], name, estimates_target=estimates_target)
    assert not np.allclose(run.predict(frame), without_link)
    assert_exports_predict(run, frame, tmp_path)


@pytest.mark.parametrize("reason", UNEXPORTABLE_LINKS)
def test_unexportable_link_is_rejected(reason, tmp_path, monkeypatch):
    run = train_small_run(make_claims(), method=None, sweeps=5, target=["paid", "claims"])
    replace_link(monkeypatch, UNEXPORTABLE_LINKS[reason], "toy")
    for name in READERS:
        with pytest.raises(mcdist.InputError, match=f"link 'toy' .* cannot be exported.*{reason}"):
            mcdist.export_model(run, tmp_path / f"model.{name}")


def test_quantized_model_rejects_link(tmp_path, monkeypatch):
    options = {"method": None, "sweeps": 5, "bits": 4, "target": "paid"}
    with pytest.raises(mcdist.InputError, match="cannot apply the link"):
        train_small_run(make_claims(), cost="gamma", **options)
    run = train_small_run(make_claims(), **options)
    replace_link(monkeypatch, TOY_LINKS["root"], "root")
    for name in READERS:
        with pytest.raises(mcdist.InputError, match="cannot be exported with a link"):
            mcdist.export_model(run, tmp_path / f"model.{name}")
