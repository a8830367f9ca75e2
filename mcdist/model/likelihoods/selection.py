"""Which likelihood is sampled: log loss for classes, and for a regression the cost's row loss."""

from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.likelihoods.base import Likelihood
from mcdist.model.likelihoods.classification import BernoulliLikelihood, CategoricalLikelihood
from mcdist.model.likelihoods.custom import CustomLikelihood
from mcdist.model.user_function import UserFunction


def has_likelihood(loss_spec: LossSpec) -> bool:
    """Return False for a regression cost that is not a mean over the rows."""
    if loss_spec.class_count:
        return True
    if isinstance(loss_spec.cost, UserFunction):
        return bool(getattr(loss_spec.cost.get_callable(), "mcdist_per_row", False))
    return get_cost_definition(loss_spec.cost).likelihood is not None


def select_likelihood(loss_spec: LossSpec) -> Likelihood:
    """Return the likelihood of a `goal` for which `has_likelihood` holds."""
    if loss_spec.class_count:
        return (
            BernoulliLikelihood(loss_spec)
            if loss_spec.class_count == 2
            else CategoricalLikelihood(loss_spec)
        )
    return (get_cost_definition(loss_spec.cost).likelihood or CustomLikelihood)(loss_spec)
