"""The package has no import cycle, including imports inside functions."""

import ast
import graphlib

import pytest

from tests.runtime.support import ROOT


def find_cycle(package):
    """Return the modules of one import cycle in `package`, or None."""
    files = {
        ".".join(file.relative_to(package.parent).with_suffix("").parts): file
        for file in package.rglob("*.py")
    }
    modules = {name.removesuffix(".__init__"): file for name, file in files.items()}
    graph = {name: find_imports(file, modules) - {name} for name, file in modules.items()}
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def find_imports(file, modules):
    imported = set()
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            imported |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                imported.add(submodule if submodule in modules else node.module)
    return imported & modules.keys()


@pytest.mark.slow
def test_package_has_no_import_cycle():
    assert find_cycle(ROOT / "mcdist") is None


@pytest.mark.parametrize("line", ["import toy.a", "from toy import a", "from toy.a import name"])
def test_cycle_through_function_import_is_detected(tmp_path, line):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/a.py").write_text("from toy.b import late")
    (tmp_path / "toy/b.py").write_text(f"def late():\n    {line}")
    assert set(find_cycle(tmp_path / "toy")) == {"toy.a", "toy.b"}
