"""Pickles a `Run` as the run format's versioned data, so that no rename can break a pickle.

The state has only built-in types and arrays, under these keys:

    setup       the setup's attributes that describe the model, with their `format`
    checkpoint  the checkpoint's attributes, with their `format` and without the search state
    arrays      the checkpoint's arrays by name, each as (dimension names, values)
    functions   each custom function by role, with its source or its pickled value
    location    the run's directory or S3 address, or None
    background  the synthetic rows that `explain` compares with, or None; earlier releases lack it
"""

import dataclasses
import json
from typing import Any, Self

from mcdist.errors import InputError
from mcdist.model.function_state import PickledFunction
from mcdist.model.user_function import UserFunction
from mcdist.runs import schema
from mcdist.runs.functions import bind_functions
from mcdist.runs.migrations import migrate_checkpoint, migrate_setup
from mcdist.runs.schema import FORMAT
from mcdist.runs.setup import FunctionSpec
from mcdist.runtime.record import LabelledArray, Record

_CLOSED_CLIENT = "closed"  # stored in pickles, in place of a scheduler's address


class PicklableRun:
    """The base of a dataclass whose first fields are a model spec, a checkpoint and a location."""

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        run = super().__new__(cls)
        if not arguments and not keywords:  # only in a pickle of release 0.2.0
            from mcdist.runs import legacy_pickles

            legacy_pickles.start_reading(run)
        return run

    def __getnewargs__(self) -> tuple[int]:
        return (FORMAT,)

    def __getstate__(self: Any) -> dict[str, Any]:
        """Omit the training rows, since a pickled model is passed around."""
        model_spec, checkpoint, location = (
            getattr(self, field.name) for field in dataclasses.fields(self)[:3]
        )
        setup = {"format": FORMAT, "procedure": checkpoint.attrs["procedure"]}
        if isinstance(model_spec, FunctionSpec):
            setup |= {"kind": "function", "names": model_spec.names}
            functions = {"cost": model_spec.function}
        else:
            setup |= {"kind": "network", "architecture": schema.architecture_to_json(model_spec)}
            functions = {
                "cost": model_spec.loss_spec.cost,
                "activation": model_spec.network.activation,
            }
        return {
            "setup": json.loads(json.dumps(setup)),
            "checkpoint": checkpoint.attrs | {"state": None},
            "arrays": {
                name: (array.dims, array.values)
                for name, array in checkpoint.arrays.items()
                if not name.startswith("state")
            },
            "functions": {
                role: _dump_function(function)
                for role, function in functions.items()
                if isinstance(function, UserFunction)
            },
            "location": location,
            "background": self.find_background(),
        }

    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        if "setup" not in state:
            from mcdist.runs import legacy_pickles

            state = legacy_pickles.finish_reading(state)
        check_format(state["setup"]["format"])
        arrays = {name: LabelledArray(*array) for name, array in state["arrays"].items()}
        checkpoint = migrate_checkpoint(Record(state["checkpoint"], arrays))
        spec = schema.model_spec_from_records(migrate_setup(Record(state["setup"])), checkpoint)
        functions = {role: _load_function(data) for role, data in state["functions"].items()}
        spec = bind_functions(spec, functions.get("cost"), functions.get("activation"), True)
        self.__init__(spec, checkpoint, state["location"], None, state.get("background"))


def check_format(version: int) -> None:
    if version > FORMAT:
        raise InputError(f"this pickle has run format {version}, above {FORMAT}: upgrade mcdist")


def dump_client(client: Any) -> Any:
    """Return the scheduler address that replaces the Dask `client` in an estimator's pickle.

    The client's TLS keys are omitted: whoever holds them can run code on the cluster.
    """
    if not hasattr(client, "scheduler"):  # None, or already an address
        return client
    return _CLOSED_CLIENT if client.scheduler is None else client.scheduler.address


def convert_client_to_options(client: Any) -> dict[str, Any]:
    """Return the options of `train` for an estimator's `client`, which may be an address."""
    if not isinstance(client, str):
        return {"client": client}
    if client == _CLOSED_CLIENT:
        raise InputError(
            "client was closed before this estimator was pickled: "
            "set client to a connected distributed.Client, or to None to train on this machine"
        )
    return {"client": None, "scheduler": client}


def _dump_function(function: UserFunction) -> dict[str, Any]:
    """Return a file's function as its source, and any other function pickled by value."""
    data: dict[str, Any] = {
        "name": function.name,
        "sha256": function.digest,
        "source": function.source,
        "format_1_sha256": function.format_1_digest,
        "pickled": None,
    }
    if function.source is None and function.given is not None:
        pickled = PickledFunction.from_function(function.given)
        data["pickled"] = (pickled.pickled, pickled.expected_digest)
    return data


def _load_function(data: dict[str, Any]) -> UserFunction:
    function = PickledFunction(*data["pickled"]).load_function() if data["pickled"] else None
    return UserFunction(
        data["name"], data["sha256"], data["source"], function, data["format_1_sha256"]
    )
