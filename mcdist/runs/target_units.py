"""A regression's link, and the units of its outputs that follow from it."""

from dataclasses import replace

import numpy as np

from mcdist.data.prepare import PreparedData
from mcdist.data.preprocessing.encoder import Encoding
from mcdist.errors import InputError
from mcdist.evaluation.link_selection import choose_deviance, get_deviance_name
from mcdist.methods.method import Request
from mcdist.methods.options import BOUNDS, LINK
from mcdist.model.cost_probe import fit_output_units
from mcdist.model.costs import LossSpec, get_cost_definition, get_target_link
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.residual import GaussianLikelihood
from mcdist.model.statistics import compute_weighted_mean
from mcdist.runs.setup import NetworkSetup


def require_valid_targets(loss_spec: LossSpec, encoding: Encoding, examples: Examples) -> None:
    """Raise InputError if a target of `examples` is outside the likelihood's support."""
    if loss_spec.class_count or not (likelihood := get_cost_definition(loss_spec.cost).likelihood):
        return
    for name, targets in zip(encoding.target_names, examples.targets.T, strict=True):
        if requirement := likelihood(loss_spec).describe_invalid_targets(targets):
            raise InputError(
                f"--cost {loss_spec.cost} needs {requirement}, but the lowest in {name!r} is "
                f"{targets.min():g}"
            )


def choose_searched_deviance(
    loss_spec: LossSpec,
    prepared: PreparedData,
    request: Request,
    start_link: str | None,
    stored: NetworkSetup | None,
) -> str | None:
    """Return the cost with a log link that is searched in place of squared error, if any.

    `start_link` is that of the model that the search starts from, and `stored` the run that this
    request continues.
    """
    is_squared_error = (
        not loss_spec.class_count
        and get_cost_definition(loss_spec.cost).likelihood is GaussianLikelihood
    )
    if LINK in request and not is_squared_error:
        raise InputError("--link goes with a regression under --cost mse")
    if start_link is not None and request[LINK] == ("identity" if start_link else "log"):
        raise InputError(f"--link {request[LINK]} differs from the link of --start")
    if start_link and prepared.train.targets.min() < 0:
        raise InputError("--start has a log link, which needs targets of zero or more")
    if start_link is not None and start_link != get_target_link(loss_spec.cost):
        if not (start_link and is_squared_error):
            raise InputError("--start needs a --cost with the same link as the earlier model's")
        return get_deviance_name(prepared.train.targets)
    if request[LINK] == "log":
        if prepared.train.targets.min() < 0:
            raise InputError("--link log needs targets of zero or more")
        return get_deviance_name(prepared.train.targets)
    scaling = prepared.encoding.scaling
    can_choose_link = scaling.expand_features and scaling.scale and BOUNDS not in request
    if not (is_squared_error and can_choose_link) or LINK in request or start_link is not None:
        return None
    return stored.architecture.searched_cost if stored else choose_deviance(prepared.train)


def fit_target_units(loss_spec: LossSpec, encoding: Encoding, train: Examples) -> Encoding:
    """Return `encoding` with target units that suit the link of `loss_spec.cost`, if it has one."""
    cost, is_scaled = get_cost_definition(loss_spec.cost), encoding.scaling.scale
    if loss_spec.class_count or encoding.has_fixed_target_units or not cost.estimates_target:
        return encoding
    is_custom = not isinstance(loss_spec.cost, str)
    if cost.link:
        exposure = np.broadcast_to(loss_spec.get_exposure(train.cost_values), (len(train), 1))
        mean_exposure = float(compute_weighted_mean(exposure, train.weights)[0])
        scale = abs(compute_weighted_mean(train.targets, train.weights)) / mean_exposure
        if not scale.all():
            raise InputError(f"--cost {loss_spec.cost} needs a training target above zero")
        units = 0 * scale, scale if is_scaled else np.ones_like(scale)
        encoding = replace(encoding, mean_exposure=mean_exposure)
    elif is_custom and is_scaled and (fitted_units := fit_output_units(loss_spec, train)):
        units = fitted_units
    else:
        return encoding
    means, scales = (tuple(values.tolist()) for values in units)
    return replace(encoding, target_mean=means, target_scale=scales, has_fixed_target_units=True)
