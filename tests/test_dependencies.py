"""Imports are declared as dependencies, and each library's private APIs are used in one file."""

import ast
import inspect
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

import distributed
import pytest

from mcdist.runtime.cluster import dask_internals
from tests.runtime.support import ROOT

# For each library: the file that may use its private parts, and its documented modules.
LIBRARIES = {
    "numba": ("kernel/numba_internals.py", {"extending", "types"}),
    "distributed": ("runtime/cluster/dask_internals.py", {"comm"}),
    "zarr": (None, {"abc", "buffer", "codecs", "errors", "storage"}),
}
CHANGED_MESSAGE = (
    "distributed's private parts have changed: see mcdist/runtime/cluster/dask_internals.py"
)


def iter_imported_names():
    """Yield (file, dotted name) for each import, and each attribute read from LIBRARIES."""
    for path in (ROOT / "mcdist").rglob("*.py"):
        file = path.relative_to(ROOT / "mcdist").as_posix()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((file, f"{node.module}.{alias.name}") for alias in node.names)
            elif isinstance(node, ast.Attribute) and getattr(node.value, "id", "") in LIBRARIES:
                yield file, ast.unparse(node)


def parse_names(requirements):
    return {
        re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")
        for requirement in requirements
    }


@pytest.mark.slow
def test_imports_match_declared_dependencies():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required, extras = parse_names(project["dependencies"]), project["optional-dependencies"]
    user_extras = re.search(r"\[(.*)\]", extras["all"][0])[1].split(",")
    optional = parse_names(requirement for extra in user_extras for requirement in extras[extra])
    modules = (
        {name.partition(".")[0] for _, name in iter_imported_names()}
        - sys.stdlib_module_names
        - {"mcdist"}
    )
    providers = packages_distributions()
    imported = {module: parse_names(providers[module]) for module in modules}
    assert not [module for module, names in imported.items() if not names & (required | optional)]
    assert not required - set().union(*imported.values())


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.slow
def test_private_apis_are_used_in_one_file(library):
    allowed_file, documented = LIBRARIES[library]
    top = __import__(library)

    def is_private(name):
        root, first, *rest = [*name.split("."), ""]
        if root != library or not first:
            return False
        if any(re.match("_[^_]", part) for part in (first, *rest)):
            return True
        is_module = any(rest) or inspect.ismodule(getattr(top, first, top))
        return is_module and first not in documented

    assert {file for file, name in iter_imported_names() if is_private(name)} <= {allowed_file}


@pytest.mark.parametrize(
    ("owner", "name", "parameters"),
    [
        (distributed.Scheduler, "start_http_server", []),
        (distributed.Scheduler, "start_periodic_callbacks", []),
        (distributed.Scheduler, "decide_worker_non_rootish", ["ts"]),
        (distributed.Scheduler, "bulk_schedule_unrunnable_after_adding_worker", ["ws"]),
        (distributed.Scheduler, "transitions", ["recommendations", "stimulus_id"]),
        (distributed.Scheduler, "restart_workers", ["timeout", "wait_for_workers", "on_error"]),
        (distributed.Worker, "start_unsafe", []),
    ],
)
def test_overridden_dask_methods_exist(owner, name, parameters):
    """An override of a removed method would do nothing, and fail no other test."""
    assert hasattr(owner, name), CHANGED_MESSAGE
    assert set(parameters) <= set(inspect.signature(getattr(owner, name)).parameters), (
        CHANGED_MESSAGE
    )


def test_accessed_dask_attributes_exist():
    fields = {
        dask_internals.WorkerState: [
            "server_id",
            "nthreads",
            "last_seen",
            "processing",
            "has_what",
        ],
        dask_internals.TaskState: ["dependencies", "resource_restrictions"],
        distributed.scheduler.SchedulerState: ["resources", "running", "workers", "clients"],
        distributed.worker_state_machine.WorkerState: ["nthreads"],
        distributed.batched.BatchedSend("1ms"): ["interval"],
    }
    for owner, names in fields.items():
        assert all(hasattr(owner, name) for name in names), CHANGED_MESSAGE
