import errno
import fcntl
import os
import platform
import shutil
import time

import numpy as np
import pytest

from mcdist.kernel import compiling
from mcdist.kernel.disk_cache import DiskCache
from mcdist.model.activations import ACTIVATIONS, Activation
from mcdist.model.network import Network
from mcdist.model.objective import run_network
from tests.kernel.support import run_script
from tests.runtime.support import ROOT, fill_disk, mount_small_disk

ONE_OUTPUT = """
import numpy as np
from mcdist.model.network import Network
from mcdist.model.objective import run_network
print(run_network(Network((1, 1, 1), "relu"), np.array([1, 0, 1, 0]), np.array([[-2.0]]))[0, 0])
"""
COMPILER_IS_SET_UP = "import sys; print('numba.np.linalg' in sys.modules)"
CALLS_NUMBA = """
import numpy as np
from mcdist.kernel.compiling import jit_entry
ones = jit_entry("f8[::1](i8)")(lambda count: np.ones(count))
hashed = jit_entry("i8()")(lambda: hash("text"))
print(ones(3).sum(), hashed() == hash("text"))
"""
INTERNALS = "Numba's private API has changed: see mcdist/kernel/numba_internals.py"
SHIFT = 0
WEIGHTS = """
import hashlib, mcdist
from sklearn.datasets import load_iris
paper = {"method": "paper", "samples": 3000, "keep": 20, "max_rounds": 3}
for options in ({"method": "mcmc", "chains": 2, "sweeps": 100}, paper):
    run = mcdist.train(*load_iris(return_X_y=True), hidden=3, workers=1, **options)
    print(run.summary["samples"], run.weights()["estimate"].tolist())
"""


def list_entries(cache):
    """Return the inode of each entry in `cache`, which changes when it is rewritten."""
    return {path: path.stat().st_ino for path in cache.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_cache_is_reused_until_any_source_changes(tmp_path):
    shutil.copytree(ROOT / "mcdist", tmp_path / "mcdist")
    variables = {"PYTHONPATH": str(tmp_path), "MCDIST_CACHE_DIR": "~/cache", "HOME": str(tmp_path)}
    # Numba's cache would miss both changes, since the compiled function is in another file.
    source, outside = tmp_path / "mcdist/model/activations.py", tmp_path / "mcdist/data/floor.py"
    text = source.read_text().replace("z.clamp_min(0.0)", "z.clamp_min(FLOOR)")
    source.write_text(text + "from mcdist.data.floor import FLOOR\n")
    outside.write_text("FLOOR = 0.0")
    assert run_script(ONE_OUTPUT, **variables) == "0.0\n"
    first = list_entries(tmp_path / "cache")
    assert run_script(ONE_OUTPUT + COMPILER_IS_SET_UP, **variables) == "0.0\nFalse\n", INTERNALS
    assert first and list_entries(tmp_path / "cache") == first, INTERNALS
    outside.write_text("FLOOR = -1.0")
    assert run_script(ONE_OUTPUT, **variables) == "-1.0\n"


EDIT_RELU = """
import pathlib, mcdist
source = pathlib.Path(mcdist.__file__).parent / "model/activations.py"
source.write_text(source.read_text().replace("z.clamp_min(0.0)", "z.clamp_min(-1.0)"))
"""
SWAP_PACKAGE = """
import os, mcdist
root = os.path.dirname(mcdist.__path__[0])
os.rename(f"{root}/mcdist", f"{root}/previous")
os.rename(f"{root}/upgraded", f"{root}/mcdist")
"""
COMPILE_KERNEL = """
import numpy as np
from mcdist.kernel.generator import generate_draws, make_region
generate_draws(make_region(np.zeros(1), np.ones(1)), 0, 0, np.arange(1))
"""


def copy_package(directory, floor):
    """Make relu a named function, whose code only the digest of the sources covers."""
    shutil.copytree(ROOT / "mcdist", directory, dirs_exist_ok=True)
    source = directory / "model/activations.py"
    text = source.read_text().replace("lambda z: z.clamp_min(0.0)", "rectify")
    definition = f"def rectify(z):\n    return z.clamp_min({floor})\n"
    source.write_text(definition + text)


@pytest.mark.parametrize("upgrade", [EDIT_RELU, SWAP_PACKAGE], ids=["edit", "swap"])
@pytest.mark.slow
def test_cache_stores_no_old_code_from_process_that_outlives_upgrade(tmp_path, upgrade):
    copy_package(tmp_path / "mcdist", 0.0)
    copy_package(tmp_path / "upgraded", -1.0)
    variables = {"PYTHONPATH": str(tmp_path), "MCDIST_CACHE_DIR": str(tmp_path / "cache")}
    script = "import mcdist.model.objective" + upgrade + ONE_OUTPUT
    assert run_script(script, **variables) == "0.0\n"
    assert run_script(ONE_OUTPUT, **variables) == "-1.0\n"


@pytest.mark.slow
def test_cache_stores_no_upgraded_code_under_old_key(tmp_path):
    copy_package(tmp_path / "mcdist", 0.0)
    variables = {"PYTHONPATH": str(tmp_path), "MCDIST_CACHE_DIR": str(tmp_path / "cache")}
    assert run_script(COMPILE_KERNEL + EDIT_RELU + ONE_OUTPUT, **variables) == "-1.0\n"
    copy_package(tmp_path / "mcdist", 0.0)
    assert run_script(ONE_OUTPUT, **variables) == "0.0\n"


def test_external_activation_recompiles_when_closure_changes(monkeypatch):
    def make_relu(floor):
        return lambda z: z.clamp_min(floor)

    for floor in (0.0, -1.0):
        monkeypatch.setitem(ACTIVATIONS, "toy", Activation(make_relu(floor)))
        weights, inputs = np.array([1, 0, 1, 0]), np.array([[-2.0]])
        assert run_network(Network((1, 1, 1), "toy"), weights, inputs) == floor


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MCDIST_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "_get_cache", lambda: DiskCache("0123456789abcdef"))
    return tmp_path


@compiling.jit_inner
def add_shift(number):
    return number + SHIFT


def double_shifted(number):
    return 2 * add_shift(number)


def build_entry_point():
    return compiling.EntryPoint(double_shifted, "i8(i8)")


def test_cache_key_covers_globals_of_external_callees(cache, monkeypatch):
    assert build_entry_point()(1) == 2
    monkeypatch.setitem(globals(), "SHIFT", 5)
    monkeypatch.setitem(globals(), "add_shift", compiling.jit_inner(add_shift.py_func))
    assert build_entry_point()(1) == 12


def test_cache_rebuilds_corrupt_entry(cache):
    build_entry_point()(1)
    (entry,) = list_entries(cache)
    content = entry.read_bytes()
    third = len(content) // 3
    for damaged in (b"", content[:third], content[:third] + bytes(third) + content[2 * third :]):
        entry.write_bytes(damaged)
        assert build_entry_point()(4) == 8
        rebuilt = list_entries(cache)
        assert entry.read_bytes() != damaged
        assert build_entry_point()(4) == 8 and list_entries(cache) == rebuilt, INTERNALS


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_cache_works_without_locks_and_ignores_stray_files(cache, monkeypatch, code):
    def raise_os_error(*_):
        raise OSError(code, os.strerror(code))

    build_entry_point()(1)
    (entry,) = list_entries(cache)
    for suffix in (".lock", ".partial"):
        entry.with_suffix(suffix).write_text("4321\nanother-host\n")
    entry.unlink()
    monkeypatch.setattr(fcntl, "flock", raise_os_error)
    monkeypatch.setattr(fcntl, "lockf", raise_os_error)
    assert build_entry_point()(4) == 8 and entry.exists()


def test_cache_tolerates_full_disk(cache, monkeypatch):
    with mount_small_disk(cache / "disk", "64k") as disk:
        monkeypatch.setenv("MCDIST_CACHE_DIR", str(disk))
        filler = fill_disk(disk)
        assert build_entry_point()(4) == 8
        assert list(list_entries(disk)) == [filler]


def test_cache_evicts_unused_builds(cache):
    unused, used = DiskCache("1" * 16), DiskCache("2" * 16)
    for build in (unused, used):
        build.write_entry("key", b"code")
    (cache / "notes").mkdir()
    for directory in cache.iterdir():
        os.utime(directory, (0, time.time() - 31 * 24 * 3600))
    DiskCache("2" * 16)
    build_entry_point()(1)
    assert (unused.read_entry("key"), used.read_entry("key")) == (None, b"code")
    assert (cache / "notes").exists()


@pytest.mark.slow
def test_cached_code_resolves_numba_symbols_in_new_process(tmp_path):
    """Arrays need Numba's runtime, and hashing needs symbols that only its full set-up defines."""
    (tmp_path / "script.py").write_text(CALLS_NUMBA)
    variables = {"MCDIST_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": "1"}
    script = f"import runpy; runpy.run_path({str(tmp_path / 'script.py')!r}, run_name='__main__')"
    assert run_script(script, **variables) == "3.0 True\n"
    first = list_entries(tmp_path / "cache")
    assert run_script(script, **variables) == "3.0 True\n", INTERNALS
    assert len(first) == 2 and list_entries(tmp_path / "cache") == first, INTERNALS


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86 processor")
@pytest.mark.slow
def test_weights_are_identical_without_simd_or_fma():
    """NumPy's own vector code is switched off too."""
    variables = {
        "NUMBA_CPU_NAME": "x86-64",
        "NUMBA_CPU_FEATURES": "",
        "NPY_DISABLE_CPU_FEATURES": "X86_V3",
    }
    assert run_script(WEIGHTS, **variables) == run_script(WEIGHTS)
