"""Helpers that start a driver process and read its run."""

import mcdist
from mcdist.runs.expert_schema import experts_to_arrays
from mcdist.runtime import store
from tests.runtime.support import start_process

# Frequent checkpoints, so that some kills happen while one is written.
_DRIVER_SCRIPT = (
    "import mcdist.runtime.driver as d, mcdist.cli.main as m; d.CHECKPOINT_SECONDS = 0.05; m.main()"
)


def start_driver(*arguments):
    return start_process("python", "-c", _DRIVER_SCRIPT, *arguments)


def get_sample_count(run):
    return mcdist.status(run)["samples"] if store.has_run(str(run)) else 0


def load_experts(run):
    """Return the blend weight and the bytes of the splits and weights of each node's experts."""
    return [
        (experts.weight, [array.values.tobytes() for array in experts_to_arrays(experts).values()])
        for node in mcdist.load(run).predictor.nodes
        if (experts := node.experts)
    ]


def load_final_result(run):
    loaded = mcdist.load(run)
    weights = {
        name: column.tobytes()
        for name, column in loaded.weights().items()
        if column.dtype != object
    }
    summary = {key: loaded.summary[key] for key in ("status", "samples", "train_cost")}
    return summary | {"weights": weights, "experts": load_experts(run)}
