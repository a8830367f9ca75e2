"""Resuming a stored run: checking that a request matches it, and extending its budget."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from mcdist.config import TrainConfig, describe_misplaced_option
from mcdist.errors import InputError
from mcdist.methods.method import Method, Request
from mcdist.model.user_function import UserFunction
from mcdist.runs import schema
from mcdist.runs.functions import bind_functions
from mcdist.runs.reader import get_column_roles
from mcdist.runs.run import load
from mcdist.runs.setup import NetworkSetup, Setup
from mcdist.runtime import store
from mcdist.runtime.record import Record
from mcdist.summary import RunSummary


@dataclass(frozen=True)
class RunPlan:
    """A requested run, and whether `location` already stores it."""

    setup: Setup
    requested_method: Method  # with the budget of this call, which `setup` may not have
    location: str | None
    is_stored: bool = False

    @classmethod
    def from_location(
        cls,
        location: str | None,
        setup_type: type,
        build_setup: Callable[[Any], Setup],
        accept_changed: bool = False,
    ) -> Self:
        """Call `build_setup` with the setup stored at `location`, or None. The two must match."""
        if not (location and store.has_run(location)):
            new = build_setup(None)
            return cls(new, new.method, location)
        stored = load(location)
        if not isinstance(stored.setup, setup_type):
            raise InputError(f"{location} holds another kind of run: choose another --run")
        new = build_setup(stored.setup)
        _require_same_setup(stored.setup, new, location)
        cost, activation = new.functions["cost"], new.functions.get("activation")
        model_spec = bind_functions(stored.model_spec, cost, activation, accept_changed)
        return cls(stored.setup.replace_model_spec(model_spec), new.method, location, True)


def _require_same_setup(stored: Setup, new: Setup, location: str) -> None:
    """Raise InputError if the setups differ, apart from their custom functions."""
    stored_identity = _compute_identity(stored)
    for difference, value in _compute_identity(new).items():
        if stored_identity.get(difference) != value:
            raise InputError(f"{location} holds a run with {difference}: choose another --run")


def _compute_identity(setup: Setup) -> dict[str, Any]:
    arrays = schema.setup_to_record(setup).arrays
    fingerprint = schema.compute_fingerprint(arrays)
    if not isinstance(setup, NetworkSetup):  # `minimize` takes its budget from each call
        return {"other settings": setup.method.clear_budget(), "other data or bounds": fingerprint}
    architecture = setup.architecture
    built_in = [
        None if isinstance(function, UserFunction) else function
        for function in setup.functions.values()
    ]
    sizes = architecture.network.sizes
    if architecture.encoding.scaling.expand_features:  # the default sizes vary by release
        sizes = ()
        del arrays["low"], arrays["high"]
        fingerprint = schema.compute_fingerprint(arrays)
    return {
        "other settings": (setup.method, setup.resampling),
        "other data or bounds": (fingerprint, setup.box.low.min(), setup.box.high.max()),
        "another model or cost": (
            get_column_roles(architecture.encoding),
            sizes,
            built_in,
            architecture.loss_spec.options,
            architecture.splits,
            architecture.chosen_link,
        ),
    }


def extend_budget(checkpoint: Record, options: dict[str, Any]) -> Method:
    """Return the checkpoint's method with budgets `options`. `time` is added; others are totals."""
    old = schema.method_from_json(checkpoint.attrs["procedure"])
    summary = RunSummary.from_json(checkpoint.attrs["summary"])
    config = TrainConfig(**options)
    extendable = {option.name for option in old.options if option.resume_help}
    for name in config.owned_options.keys() - extendable:
        raise InputError(describe_misplaced_option(name))
    new = old.extend_budget(Request(config.owned_options, time=config.time), summary)
    elapsed, is_finished = summary.seconds, summary.is_finished
    if config.time:
        base_seconds = elapsed if is_finished else max(old.time or 0, elapsed)
        return replace(new, time=base_seconds + config.time)
    # An exhausted time limit would block any other budget.
    return replace(new, time=None) if is_finished and config.owned_options else new


def copy_budget(stored: Method, requested: Method) -> Method:
    return replace(stored, **{name: getattr(requested, name) for name in stored.budget_fields})
