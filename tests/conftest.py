import gc
import os
import zlib
from collections import Counter, defaultdict

from hypothesis import settings

# The test processes outnumber the cores, so spinning BLAS and OpenMP threads only waste CPU time.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
gc.set_threshold(100_000)  # as in the command line: imports and Numba allocate many live objects

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

MIN_SAMPLED_CASES = 2


def pytest_addoption(parser):
    description = "Run a fixed quarter of each slow test's cases, unless it is marked every_case."
    parser.addoption("--sample-cases", action="store_true", help=description)


def list_omitted_cases(items):
    """The sample is by checksum, since a stride could select one value of a parameter."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow") and not item.get_closest_marker("every_case"):
            cases[item.nodeid.partition("[")[0]].append(item)
    for group in cases.values():
        group.sort(key=lambda item: zlib.crc32(item.name.encode()))
        yield from group[max(MIN_SAMPLED_CASES, len(group) // 4) :]


def pytest_collection_modifyitems(config, items):
    """Run the files with the most slow tests first, so that parallel workers finish together."""
    if config.getoption("--sample-cases"):
        omitted = set(list_omitted_cases(items))
        config.hook.pytest_deselected(items=list(omitted))
        items[:] = [item for item in items if item not in omitted]
    weights = Counter()
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        weights[item.path] += 3 if "service" in markers else "slow" in markers
    items.sort(key=lambda item: (-weights[item.path], item.path))
