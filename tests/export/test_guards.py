"""Exports give no label without a cost column, and C files can be included more than once."""

import numpy as np
import pandas as pd
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

import mcdist
from tests.export.quantized_support import run_c_program, run_command
from tests.export.support import predict_with_onnx, train_small_run

pytestmark = pytest.mark.service

ARITHMETICS = {"float": {"method": None}, "integer": {"method": None, "bits": 4}}


def train_classifier(arithmetic, seed=0, **options):
    x = np.random.default_rng(seed).normal(size=60)
    frame = pd.DataFrame({"x": x, "amount": np.arange(60) % 7 + 1.5, "y": x > 0})
    return train_small_run(frame, hidden=2, sweeps=10, **ARITHMETICS[arithmetic], **options), frame


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_missing_cost_column_gives_no_label(arithmetic, tmp_path):
    costs = {"cost": "matrix", "matrix": [[0, 2], ["amount", 0]], "ignore": "amount"}
    trained, frame = train_classifier(arithmetic, missing="-999", **costs)
    for suffix in ("c", "onnx"):
        mcdist.export_model(trained, tmp_path / f"model.{suffix}")
    assert predict_with_onnx(tmp_path / "model.onnx", frame)[0] == trained.predict(frame).tolist()
    for amount in (np.nan, -999, np.inf):
        frame.loc[3, "amount"] = amount
        with pytest.raises(mcdist.InputError):
            trained.predict(frame)
        with pytest.raises(InvalidArgument, match="cost_column_is_missing"):
            predict_with_onnx(tmp_path / "model.onnx", frame)

    number_type = "double" if arithmetic == "float" else "int32_t"
    for amount in ["NAN", "-999", "INFINITY"] if arithmetic == "float" else ["mcdist_gaps[1]"]:
        main = f"""
            {number_type} valid[] = {{1, 2}}, invalid[] = {{1, {amount}}}, out[2];
            return mcdist_predict(valid, out) < 0 || mcdist_predict(invalid, out) != -1;
        """
        run_c_program(tmp_path, f'#include "model.c"\nint main(void) {{{main}}}\n')


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
def test_include_guard_skips_only_same_model(arithmetic, tmp_path):
    for seed, name in enumerate(("first", "second")):
        mcdist.export_model(train_classifier(arithmetic, seed)[0], tmp_path / f"{name}.c")
    main = "int main(void) { return 0; }\n"
    run_c_program(tmp_path, '#include "first.c"\n' * 2 + main)
    with pytest.raises(AssertionError, match="redefinition"):
        run_c_program(tmp_path, '#include "first.c"\n#include "second.c"\n' + main)

    renames = [
        f"-Dmcdist_{name}=second_{name}" for name in ("predict", "category", "columns", "outputs")
    ]
    run_command("gcc", *renames, "-c", "second.c", directory=tmp_path)
    run_c_program(tmp_path, '#include "first.c"\n' + main, "second.o")
