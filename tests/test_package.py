import ast
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict

import pytest

from tests.runtime.support import ROOT, build_environment
from tests.support import XOR, read_cli_table, run_mcdist, write_table

LAYERS = ["kernel", "model", "data", "evaluation", "methods", "runtime", "runs"]


@pytest.mark.parametrize("layer", LAYERS)
def test_layer_imports_only_lower_layers(layer):
    top_level = {"errors", "serialization", "options", "config", "summary", "__version__"}
    allowed = {*top_level, *LAYERS[: LAYERS.index(layer) + 1]}
    forbidden = {"dask", "distributed", "zarr", "click"} if layer in LAYERS[:5] else {"click"}
    for source in (ROOT / "mcdist" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    top, *rest = f"{getattr(node, 'module', '')}.{alias.name}".strip(".").split(".")
                    assert top not in forbidden, source
                    assert top != "mcdist" or set(rest[:1]) <= allowed, source


def test_class_names_are_unique():
    sources_by_name = defaultdict(list)
    for source in (ROOT / "mcdist").rglob("*.py"):
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.ClassDef):
                sources_by_name[node.name.lstrip("_")].append(source)
    assert not {name: sources for name, sources in sources_by_name.items() if len(sources) > 1}


@pytest.mark.slow
def test_wheel_trains_predicts_and_reports_outside_checkout(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(
        ROOT / "mcdist", source / "mcdist", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path]
    subprocess.run([*build, source], check=True, capture_output=True)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")

    # .ci/test-lowest.sh also compiles the kernels from an installed wheel, into an empty cache.
    outside = {"cwd": tmp_path, "env": build_environment(PYTHONPATH=str(tmp_path / "site"))}
    write_table(tmp_path / "xor.csv", *XOR)
    run_mcdist("train", "xor.csv", "--target", "y", "--workers", 1, **outside)
    table = read_cli_table("predict", "runs/xor", "xor.csv", **outside)
    assert table.prediction.tolist() == [0, 1, 1, 0]
    run_mcdist("report", "runs/xor", "-o", "xor.html", **outside)
    assert "<svg" in (tmp_path / "xor.html").read_text()
