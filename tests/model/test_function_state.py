"""The digest of a custom function: which changes it detects, and which state it excludes."""

import importlib
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest

import mcdist
from mcdist.model.network import Network
from mcdist.model.objective import run_network
from mcdist.model.user_function import UserFunction
from tests.runtime.support import build_environment

IMPORTS = """
import collections, dataclasses, enum, functools, io, itertools, logging, threading, types
import numba, numpy as np, pandas as pd
"""
# Each defines f(x), and then changes it.
CHANGES = {
    "global": ("K = 1\ndef f(x): return K * x", "K = 2"),
    "in a comprehension": ("K = 1\nf = lambda x: sum([K * x for _ in 'ab'])", "K = 1.0"),
    "array": ("A = np.zeros(5000)\ndef f(x): return A.sum()", "A[2500] = 1e-300"),
    "captured array": (
        "def make(a): return lambda x: a.sum()\nA = np.ones((2, 2)).T\nf = make(A)",
        "A[0, 1] = 2",
    ),
    "default": ("def f(x, *, a=[1]): return a[0]", "f.__kwdefaults__['a'][0] = 2"),
    "frame": (
        "T = pd.DataFrame({'a': [1, 2], 'b': ['u', None], 'c': pd.Categorical(['p', 'q'])})\n"
        "def f(x): return T.a.sum() + len(T.T)",
        "T.loc[1, 'b'] = 'v'",
    ),
    "frame's labels": (
        "T = pd.DataFrame({'a': [1.0]}, pd.date_range('2020', periods=1))\nf = lambda x: T.sum()",
        "T.columns = ['b']",
    ),
    "helper": ("def g(x): return x\ndef f(x): return g(x)", "def g(x): return -x"),
    "helper's global": ("K = 1\n@functools.cache\ndef g(x): return K\nf = lambda x: g(x)", "K = 2"),
    "compiled": ("K = 1\n@numba.njit\ndef f(x): return K * x", "K = 2"),
    "recursive": ("K = 1\ndef f(x): return f(x - 1) if x > 0 else K", "K = 2"),
    "module": ("c = types.ModuleType('c'); c.k = 1\ndef f(x): return c.k", "c.k = 2"),
    "library's function": ("g = np.sin\ndef f(x): return g(x)", "g = np.cos"),
    "method": (
        "class M:\n  k = 1\n  def cost(self, x): return self.k\nm = M(); f = m.cost",
        "m.k = 2",
    ),
    "class": ("class M:\n  k = 1\n  def __call__(self, x): return self.k\nf = M()", "M.k = 2"),
    "slots and a lock": (
        "@dataclasses.dataclass(slots=True)\nclass M:\n  k: int\n  lock: object\n"
        "  def __call__(self, x): return self.k\nf = M(1, threading.Lock())",
        "f.k = 2",
    ),
    "partial": (
        "A = np.ones(2)\nf = functools.partial(lambda x, a: a.sum(), a=A)",
        "A *= 2",
    ),
    "set and enum": (
        "E = enum.Enum('E', 'a b')\nS = {'a', 'b', 'c', 'd', E.a}\nD = dict.fromkeys(S)\n"
        "f = lambda x: len(S) + len(D) + (x in {'p', 'q', 'r'})",
        "S.remove(E.a); S.add(E.b)",
    ),
    "deep": (
        "L = inner = [0]\nfor _ in range(2000): L = [L]\nf = lambda x: len(L)",
        "inner[0] = 1",
    ),
    # These also mutate state when called, which must not change the digest.
    "global count": ("n = 0; K = 1\ndef f(x):\n  global n\n  n += 1\n  return K", "K = 2"),
    "captured count": (
        "K = 1\ndef make():\n  n = 0\n  def f(x):\n    nonlocal n\n    n += 1\n    return K\n"
        "  return f\nf = make()",
        "K = 2",
    ),
    "log": (
        "log = []; K = [1]\ndef note(x): log.append(x)\ndef f(x):\n  note(x)\n  return K[0]",
        "K.append(2)",
    ),
    "log as an argument": (
        "def g(x, log, k, seen=set()):\n  log.append(x); seen.add(x)\n  return k[0]\n"
        "K = [1]; f = functools.partial(g, log=[], k=K)",
        "K[0] = 2",
    ),
    "copied default": ("K = [1]\ndef f(x, k=K):\n  k = list(k)\n  k.append(x)", "K[0] = 2"),
    "counts beside a setting": (
        "D = collections.defaultdict(list, n=0, k=1); L = [1, 0]; A = np.zeros(2)\n"
        "C = collections.Counter()\n"
        "def f(x):\n  D['n'] += 1; D['last'] = x; D['all'].append(x); L[-1] += 1; A[0] += 1\n"
        "  C['calls'] += 1; f.calls = x\n  return D['k']",
        "D['k'] = 2",
    ),
    "an object's count": (
        "class M:\n  def __init__(self): self.calls, self.log, self.k = 0, [], 1\n"
        "  def set(self, k): self.k = k\n"
        "  def note(self, x): self.calls += 1; self.log.append(x); self.last = x\n"
        "  @functools.cached_property\n  def twice(self): return 2 * self.k\n"
        "  def __call__(self, x): self.note(x); M(); return self.twice\nf = M()",
        "f.set(2)",
    ),
    "streams": (
        "R = np.random.default_rng(); N = itertools.count(); F = io.StringIO(); K = 1\n"
        "G = logging.getLogger('g')\n"
        "def f(x): print(R.random(), next(N), file=F); G.debug('x'); return K",
        "K = 2",
    ),
}
DIGESTS = """
import json, sys
from mcdist.model.user_function import UserFunction
scopes = [{"__name__": "__main__"} for _ in sys.argv[1:]]
for source, scope in zip(sys.argv[1:], scopes):
    exec(source, scope)
print(json.dumps([UserFunction.from_spec(scope["f"]).digest for scope in scopes]))
"""


def execute_source(source):
    scope = {"__name__": "__main__"}
    exec(IMPORTS + source, scope)
    return scope


@pytest.mark.parametrize(("source", "change"), CHANGES.values(), ids=CHANGES)
def test_digest_changes_with_reachable_values_but_not_with_calls(source, change):
    scope = execute_source(source)
    before = UserFunction.from_spec(scope["f"])
    if "numba" not in source:
        scope["f"](1), scope["f"](2)
    assert UserFunction.from_spec(scope["f"]).matches(before)
    exec(change, scope)
    assert not UserFunction.from_spec(scope["f"]).matches(before)


def test_digest_covers_main_module_under_profiler(monkeypatch):
    monkeypatch.setattr(sys.modules["__main__"], "__file__", json.__file__, raising=False)
    first, second = (
        UserFunction.from_spec(execute_source(f"K = {k}\nf = lambda x: K")["f"]) for k in "12"
    )
    assert not second.matches(first)


@pytest.mark.slow
def test_digests_are_equal_across_processes():
    sources = [IMPORTS + source for source, _ in CHANGES.values()]
    command, env = [sys.executable, "-c", DIGESTS, *sources], build_environment(PYTHONHASHSEED="7")
    results = json.loads(subprocess.run(command, env=env, capture_output=True, check=True).stdout)
    expected = {
        name: UserFunction.from_spec(execute_source(CHANGES[name][0])["f"]).digest
        for name in CHANGES
    }
    assert dict(zip(CHANGES, results, strict=True)) == expected


@pytest.mark.slow
def test_compiled_activation_follows_changed_global():
    scope = execute_source("K = np.ones(1)\ndef f(z): return K[0] * z")
    for factor in (2, 3):
        scope["K"][0] = factor
        network = Network((1, 1, 1), UserFunction.from_spec(scope["f"]))
        assert run_network(network, np.array([1, 0, 1, 0]), np.ones((1, 1))) == factor


def test_function_file_is_executed_again_on_each_load(tmp_path):
    data, source = tmp_path / "best.txt", tmp_path / "custom.py"
    source.write_text(f"BEST = float(open({str(data)!r}).read())\ndef f(x): return abs(x - BEST)")
    results = []
    for best in "112":
        data.write_text(best)
        results.append(UserFunction.from_spec(f"{source}:f"))
    assert [function.get_callable()(0) for function in results] == [1, 1, 2]
    assert [function.matches(results[0]) for function in results] == [True, True, False]


def test_format_1_digests_still_match(tmp_path):
    """The release that wrote format 1 computed these digests from the same functions."""
    (tmp_path / "custom.py").write_text(
        "import numpy as np\ndef make(k):\n    def f(x, p=2):\n        return k * x**p\n"
        "    return f\nf = make(3)\n"
    )
    from_file = UserFunction.from_spec(f"{tmp_path}/custom.py:f")
    recorded = {
        from_file: "989ddf21aa5047c482955aba2ab77f4fa58dfb9a68256156256948340743962e",
        UserFunction.from_spec(
            from_file.get_callable()
        ): "dde1bff3eefb235dbab1c83ca5b8e092047be6f37f10f8b2fdf5af5915b427ad",
        UserFunction.from_spec(
            np.sin
        ): "c2300f5233ed2b6e59d916d222c44981f7b00b07313f996aa265a5f39c18a7d0",
    }
    for function in recorded:
        results = [function.matches(UserFunction("f", digest)) for digest in recorded.values()]
        assert results == [other is function for other in recorded]


FORMAT_2_SOURCE = """\
import numpy as np
calls, SCALES, OPTIONS = 0, np.array([1.0, 4.0]), {"center": (1, -2), "tags": {"a", "b"}}
class Penalty:
    weight = 0.5
    def __call__(self, x):
        return self.weight * np.sum(x)
def make(penalty):
    def f(x, power=2):
        global calls
        calls += 1
        return SCALES @ (x - OPTIONS["center"]) ** power + 0 * penalty(x)
    return f
f = make(Penalty())
"""
# Release 0.2.0 computed these from `FORMAT_2_SOURCE`, specified as a file and as a callable.
FORMAT_2_DIGESTS = (
    "state-06c31ca85d491172525f8c772efa8075b7cddd11099b848e3122654e39acf360",
    "state-307d1293088a812080febb62380ab40c1d92f01600176cbf71554c06675be2d6",
)


@pytest.mark.parametrize(("scale", "is_unchanged"), [("4.0", True), ("400.0", False)])
def test_format_2_digests_match_only_unchanged_function(scale, is_unchanged, tmp_path):
    """Both scales have the same minimum, so a run's stored cost could not detect the change."""
    path = tmp_path / "custom.py"
    path.write_text(FORMAT_2_SOURCE.replace("4.0", scale))
    from_file = UserFunction.from_spec(f"{path}:f")
    assert from_file.get_callable()(np.array([1.0, -2.0])) == 0
    from_callable = UserFunction.from_spec(from_file.get_callable())
    for function, digest in zip((from_file, from_callable), FORMAT_2_DIGESTS, strict=True):
        assert function.matches(UserFunction("f", digest)) == is_unchanged


@pytest.fixture
def import_custom_module(tmp_path, monkeypatch):
    def import_source(text):
        (tmp_path / "custom_cost.py").write_text(text)
        return importlib.import_module("custom_cost")

    monkeypatch.syspath_prepend(tmp_path)
    yield import_source
    sys.modules.pop("custom_cost", None)


@pytest.mark.service
def test_workers_see_global_assigned_after_import(import_custom_module):
    module = import_custom_module("BEST = 0.0\ndef f(x): return abs(x[0] - BEST)\n")
    module.BEST = 3.0
    results = mcdist.minimize(module.f, [(-5, 5)], chains=2, workers=2)
    assert results.x[0] == pytest.approx(3, abs=1e-3)


def test_unpicklable_function_is_verified_after_import(import_custom_module):
    module = import_custom_module(
        "import threading\nK, L = 1, threading.Lock()\ndef f(x): return L and K\n"
    )
    pickled = pickle.dumps(UserFunction.from_spec(module.f))
    assert pickle.loads(pickled).get_callable()(0) == 1
    module.K = 2
    with pytest.raises(mcdist.InputError, match="other values"):
        pickle.loads(pickled).get_callable()(0)


def test_digest_covers_lazily_imported_module(import_custom_module):
    import_custom_module("K = 1\n")
    del sys.modules["custom_cost"]
    function = execute_source("def f(x):\n  from custom_cost import K\n  return K")["f"]
    before = UserFunction.from_spec(function)
    assert function(0) == 1 and UserFunction.from_spec(function).matches(before)
    sys.modules["custom_cost"].K = 2
    assert not UserFunction.from_spec(function).matches(before)
