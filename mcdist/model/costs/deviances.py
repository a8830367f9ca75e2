"""Costs that are the mean deviance of a likelihood with a log link."""

import functools
import operator

import numpy as np

from mcdist.errors import InputError
from mcdist.kernel.lanes import Lanes
from mcdist.kernel.program import CostHead, CostInputs
from mcdist.kernel.sampler.proposal_loss import Loss, LossArguments
from mcdist.model.costs.definition import Cost, CostTargets, LossSpec, build_mean_head
from mcdist.model.examples import Examples
from mcdist.model.likelihoods.deviance import (
    DevianceLikelihood,
    GammaLikelihood,
    PoissonLikelihood,
    TweedieLikelihood,
)


def define_deviance_cost(name: str, likelihood: type[DevianceLikelihood]) -> Cost:
    """Return the cost `name`, whose arithmetic, link and options are those of `likelihood`."""

    def prepare_targets(loss_spec: LossSpec, examples: Examples) -> CostTargets:
        """The constants are the divisor, each output's relative unit, then the likelihood's."""
        instance = likelihood(loss_spec)
        if requirement := instance.describe_invalid_targets(examples.targets):
            lowest = examples.targets.min()
            raise InputError(f"--cost {name} needs {requirement}, but one is {lowest:g}")
        targets, units = instance.prepare_targets(examples), instance.loss_units
        divisor = examples.weights.sum() * loss_spec.output_count / units.max()
        constants = [divisor, *(units / units.max()), *targets.constants]
        columns = np.hstack([targets.offsets, *targets.columns])
        return CostTargets(columns, examples.weights, constants)

    loss = likelihood(LossSpec(name)).loss
    return Cost(
        ("regress",),
        prepare_targets,
        functools.partial(_build_head, loss),
        options=likelihood.options,
        link=likelihood.link,
        likelihood=likelihood,
        is_smooth=True,
        get_display=lambda loss_spec: (f"{name} deviance", 1),
    )


def _build_head(loss: Loss, output_count: int) -> CostHead:
    def compute_row_loss(row: CostInputs) -> Lanes:
        def get_constant(index: int) -> Lanes:
            return row.constant(1 + output_count + index)

        def compute_output_loss(index: int) -> Lanes:
            offset, *columns = row.targets[index::output_count]
            assert loss.pointwise
            value = loss.pointwise(
                LossArguments(row.outputs[index] + offset, columns, get_constant)
            )
            return value.clamp_min(0.0) * row.constant(1 + index)

        return functools.reduce(operator.add, map(compute_output_loss, range(output_count)))

    return build_mean_head(compute_row_loss, (1 + loss.column_count) * output_count)


POISSON = define_deviance_cost("poisson", PoissonLikelihood)
GAMMA = define_deviance_cost("gamma", GammaLikelihood)
TWEEDIE = define_deviance_cost("tweedie", TweedieLikelihood)
