import csv
import errno
import io
import json
import os
import subprocess
import sys

import pytest

import mcdist
from tests.export.support import SPECIAL_NAMES, load_dataset, run_cli, train_small_run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("awkward") / "run"
    train_small_run("awkward", hidden=0, run=directory)
    return directory


@pytest.mark.slow
def test_export_format_comes_from_option_or_suffix(run, tmp_path):
    assert run_cli("export", run, "--format", "json", "-o", tmp_path / "model").returncode == 0
    assert json.loads((tmp_path / "model").read_text())["format"] == "mcdist-model"
    rejected = run_cli("export", run, "-o", tmp_path / "model.txt")
    assert rejected.returncode == 2
    assert rejected.stderr == "mcdist: give --format json|onnx|c, or a file with that ending\n"


@pytest.mark.parametrize("inside", ["zarr.json", "setup/zarr.json", "checkpoints/a.c", "samples"])
def test_export_rejects_run_files_also_through_symlink(run, tmp_path, inside):
    (tmp_path / "link").symlink_to(run / inside)
    for output in (run / inside, tmp_path / "link"):
        with pytest.raises(mcdist.InputError, match="part of the run"):
            mcdist.export_model(run, output, "json")
    assert mcdist.status(run)["status"] == "converged"


@pytest.mark.slow
def test_output_is_allowed_beside_run_files(run):
    assert run_cli("report", run, "-o", run / "report.html").returncode == 0
    assert (run / "report.html").read_text().rstrip().endswith("</html>")
    assert mcdist.resume(run, workers=1).summary["status"] == "converged"


@pytest.mark.parametrize("output", ["", "absent/model.c"])
def test_export_rejects_directory_or_missing_parent(run, tmp_path, output):
    with pytest.raises(mcdist.InputError, match="cannot write"):
        mcdist.export_model(run, tmp_path / output, "c")


def test_export_keeps_old_file_when_disk_is_full(run, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    (tmp_path / "model.c").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(mcdist.RunError, match="No space left"):
        mcdist.export_model(run, tmp_path / "model.c")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("model.c", "old")]


@pytest.mark.parametrize(
    ("extra", "use"),
    [("onnx", "export_model('run', 'model.onnx')"), ("sklearn", "MonteCarloClassifier")],
)
@pytest.mark.slow
def test_missing_extra_is_named_in_error(extra, use):
    script = f"import sys, mcdist; sys.modules['{extra}'] = None; mcdist.{use}"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert f'pip install ".[{extra}]"' in result.stderr


@pytest.mark.slow
def test_csv_output_escapes_formula_names(run, tmp_path):
    load_dataset("awkward").to_csv(tmp_path / "rows.csv", index=False)
    predicted = run_cli("predict", run, tmp_path / "rows.csv", "--probabilities").stdout
    header, *rows = csv.reader(io.StringIO(predicted))
    displayed = {"=1+1": "'=1+1", "two\nlines": "two lines"}
    assert [row[0] for row in rows[: len(SPECIAL_NAMES)]] == [
        displayed.get(label, label) for label in SPECIAL_NAMES
    ]
    assert {len(row) for row in rows} == {len(header)} == {1 + len(SPECIAL_NAMES)}
    names = [row[0] for row in csv.reader(io.StringIO(run_cli("weights", run).stdout))]
    assert "'=1+1->what??/" in names
    assert not any(name.startswith("=") for name in names)
