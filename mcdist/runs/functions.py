"""Custom costs and activations: resolving them, binding them to a stored run, probing them."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from mcdist.errors import InputError
from mcdist.evaluation.baselines import compute_mean_outputs
from mcdist.kernel.generator import GROUP_SIZE, generate_draws
from mcdist.methods.box import Box
from mcdist.methods.problem import NetworkProblem, Problem
from mcdist.model.cost_probe import fit_output_units
from mcdist.model.costs import LossSpec, get_function_name, make_default_loss_spec
from mcdist.model.costs.definition import convert_one_hot_to_scores
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.objective import evaluate_scores
from mcdist.model.user_function import UserFunction
from mcdist.runs.setup import Architecture, FunctionSetup, FunctionSpec, Setup

_ModelSpec = TypeVar("_ModelSpec", bound=Architecture | FunctionSpec)
_MAX_PROBE_BATCHES = 64
_CERTAIN_LOG_ODDS = 14.0  # the magnitude that represents a perfect prediction


def resolve_function(option: str, value: Any, built_in: dict[str, Any]) -> Any:
    """Return `value` of `option` as a `UserFunction`, a key of `built_in`, or None."""
    if isinstance(value, UserFunction):
        return value
    if is_custom_function(value):
        return UserFunction.from_spec(value)
    if value is not None and not (isinstance(value, str) and value in built_in):
        raise InputError(f"{option} is one of {', '.join(built_in)} or file.py:name, not {value!r}")
    return value


def is_custom_function(value: Any) -> bool:
    return callable(value) or (isinstance(value, str) and ":" in value)


def bind_functions(
    model_spec: _ModelSpec, cost: Any, activation: Any, accept_changed: bool = False
) -> _ModelSpec:
    """Return `model_spec` with `cost` and `activation`, of which a run stores name and hash."""
    spec: Any = model_spec
    if isinstance(model_spec, FunctionSpec):
        return replace(spec, function=_bind_function("cost", spec.function, cost, accept_changed))
    cost = _bind_function("cost", spec.loss_spec.cost, cost, accept_changed)
    activation = _bind_function("activation", spec.network.activation, activation, accept_changed)
    network = replace(spec.network, activation=activation)
    return replace(spec, network=network, loss_spec=replace(spec.loss_spec, cost=cost))


def _bind_function(
    role: str, stored: str | UserFunction, value: Any, accept_changed: bool
) -> str | UserFunction:
    if value is None or (isinstance(stored, str) and value == stored):
        return stored
    if isinstance(stored, str) or not (
        is_custom_function(value) or isinstance(value, UserFunction)
    ):
        raise InputError(f"this run's {role} is {get_function_name(stored)}, and cannot be changed")
    function = resolve_function(role, value, {})
    if not (function.matches(stored) or accept_changed):
        raise InputError(
            f"{function.name} differs from the {role} that this run was trained with, in its code "
            "or in the values that it reads; `resume --accept-changed` (accept_changed=True) takes "
            "it and rescores the retained draws"
        )
    return function


def probe_functions(setup: Setup) -> None:
    """Call the custom functions of `setup`, so that a faulty one fails before any write."""
    if isinstance(setup, FunctionSetup):
        _require_finite_cost(setup.problem, setup.function_spec.function.name)
        return
    custom = [function for function in setup.functions.values() if not isinstance(function, str)]
    if not custom:
        return
    network, loss_spec, box = setup.architecture.network, setup.architecture.loss_spec, setup.box
    if setup.architecture.searched_cost:
        network = Network((*network.sizes[:-1], loss_spec.output_count), network.activation)
        box = Box(np.full(network.weight_count, -1.0), np.full(network.weight_count, 1.0))
    if not isinstance(loss_spec.cost, UserFunction):
        loss_spec = make_default_loss_spec(loss_spec)
    problem = NetworkProblem(network, loss_spec, box, setup.subsets["train"])
    _require_finite_cost(problem, " with ".join(map(get_function_name, custom)))


def _require_finite_cost(problem: Problem, name: str) -> None:
    for batch in range(_MAX_PROBE_BATCHES):
        indices = batch * GROUP_SIZE + np.arange(GROUP_SIZE if batch else 2)
        draws = generate_draws(problem.box.to_region(), 0, 0, indices)
        if np.isfinite(problem.compute_costs(draws)).any():
            return
    raise InputError(f"{name} gave only NaN or infinity, on thousands of random candidates")


def require_lower_is_better(loss_spec: LossSpec, train: Examples) -> None:
    """Raise InputError if a custom cost is a score, such as R², for which higher is better."""
    if isinstance(loss_spec.cost, str):
        return
    if loss_spec.class_count:
        one_hot = (train.targets == np.arange(loss_spec.class_count)).astype("f4")
        magnitude = _CERTAIN_LOG_ODDS * (2 if loss_spec.class_count == 2 else 1)
        truth = convert_one_hot_to_scores(one_hot) * magnitude
    else:
        truth = loss_spec.standardize_targets(train.targets)
    constant = np.broadcast_to(compute_mean_outputs(loss_spec, train), truth.shape)
    perfect = baseline = np.inf
    with suppress(InputError), np.errstate(all="ignore"):  # the cost may reject either input
        perfect, baseline = (evaluate_scores(loss_spec, y, train) for y in (truth, constant))
    is_reversed = np.inf > perfect > baseline + 1e-5 * abs(baseline)
    # A cost that applies a link to its predictions does not expect the targets themselves.
    if is_reversed and (loss_spec.class_count or not fit_output_units(loss_spec, train)):
        raise InputError(
            f"cost function {loss_spec.cost.name} must return lower values for better predictions, "
            f"but returned {perfect:.4g} for perfect predictions and {baseline:.4g} for a constant "
            "baseline; negate its return value"
        )
