"""Records that are a function of a step number, and a program that commits them."""

import sys

import numpy as np

from mcdist.runtime import store
from mcdist.runtime.record import LabelledArray, Record

SETUP = Record(
    {"hidden": [4], "target": "größe"},
    {"inputs": LabelledArray(("row", "input"), np.arange(12, dtype=np.float32).reshape(4, 3))},
)


def make_checkpoint(step):
    generator = np.random.default_rng(step)
    arrays = {
        "weights": LabelledArray(("kept", "weight"), generator.random((20, 5), np.float32)),
        "cost": LabelledArray(("kept",), generator.random(20)),
        "index": LabelledArray(("kept",), np.full(20, 2**63 + step, np.uint64)),
        "zeros": LabelledArray(("weight",), np.zeros(5, bool)),
        "none": LabelledArray(("round", "weight"), np.empty((0, 5))),
        "worst": LabelledArray((), np.array(np.inf)),
    }
    return Record({"step": step, "seed": 2**64 - 1, "best": None}, arrays)


def assert_records_equal(actual, expected):
    assert actual.attrs == expected.attrs
    assert actual.arrays.keys() == expected.arrays.keys()
    for name, array in expected.arrays.items():
        assert actual.arrays[name].dims == array.dims
        np.testing.assert_array_equal(actual.arrays[name].values, array.values, strict=True)


def read_step(location):
    """Return the step of the newest checkpoint, after checking its contents."""
    record = store.read_checkpoint(location)
    assert_records_equal(record, make_checkpoint(record.attrs["step"]))
    return record.attrs["step"]


def create_run(location):
    return store.RunWriter.create_run(location, SETUP, make_checkpoint(0))


def write_checkpoints(location):
    """Commit checkpoints until killed. Step n appends the sample n, then prints n."""
    with (
        store.RunWriter.open_run(location)
        if store.has_run(location)
        else create_run(location) as writer
    ):
        for step in range(read_step(location) + 1, 100_000):
            writer.append_samples({"cost": np.array([step], np.float32)})
            writer.commit_checkpoint(make_checkpoint(step))
            print(step, flush=True)


if __name__ == "__main__":
    write_checkpoints(sys.argv[1])
