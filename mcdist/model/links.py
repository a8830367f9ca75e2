"""Maps a network's outputs to decisions and probabilities, for both the kernel and `predict`.

Two classes have one output, the score of the second class. More classes have one output each.
"""

import functools
import operator
from collections.abc import Callable

import numpy as np

from mcdist.kernel.elementary import exp, log, softplus, tanh
from mcdist.kernel.lanes import Lanes, Operand


def get_class_scores(outputs: list[Lanes]) -> list[Lanes]:
    return [outputs[0].coerce(0.0), outputs[0]] if len(outputs) == 1 else outputs


def select_by_top_class(outputs: list[Lanes], values: list[Operand]) -> Lanes:
    """Return the element of `values` for the top class of `outputs`. Ties go to the first."""
    best, *others = get_class_scores(outputs)
    selected = best.coerce(values[0])
    for score, value in zip(others, values[1:], strict=True):
        selected = best.coerce(value).where(score > best, selected)
        best = best.clamp_min(score)
    return selected


def find_top_class(outputs: list[Lanes]) -> Lanes:
    return select_by_top_class(outputs, [float(index) for index in range(max(2, len(outputs)))])


def compute_softmax_terms(outputs: list[Lanes]) -> tuple[Lanes, list[Lanes], Lanes]:
    """Return the maximum score, exp(score - maximum) for each class, and the sum of those."""
    scores = get_class_scores(outputs)
    maximum = functools.reduce(Lanes.clamp_min, scores)
    terms = [exp(score - maximum) for score in scores]
    return maximum, terms, functools.reduce(operator.add, terms)


def _compute_probabilities(outputs: list[Lanes]) -> list[Lanes]:
    _, terms, total = compute_softmax_terms(outputs)
    return [term / total for term in terms[-len(outputs) :]]


def compute_position(output: Lanes) -> Lanes:
    return tanh(output).clamp_min(-1.0).clamp_max(1.0)


def clip_exponent(output: Lanes) -> Lanes:
    """Keep the exponential of `output`, and its square, within single precision."""
    return output.clamp_min(-30.0).clamp_max(30.0)


LINKS = {
    "outputs": lambda outputs: outputs,
    "probabilities": _compute_probabilities,  # one per output
    "log": lambda outputs: [log(output) for output in outputs],  # for outputs of 1 or more
    "position": lambda outputs: [compute_position(outputs[0])],
    "exp": lambda outputs: [exp(clip_exponent(output)) for output in outputs],
    "log-sigmoid": lambda outputs: [-softplus(-output) for output in outputs],
}
ELEMENTWISE_LINKS = ("exp", "log-sigmoid")
# For scoring predictions by another cost. No model depends on them, so they may use NumPy.
INVERSE_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {"": np.asarray, "exp": np.log}
