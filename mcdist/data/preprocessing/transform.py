"""Transforms, and how a column's list of them composes into features.

A transform maps one value per row to one or more. In a list, each transform is applied to every
output of the previous one. `Branches` applies several lists and concatenates their outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar

import numpy as np

from mcdist.data.formatting import MessageCallback
from mcdist.serialization import stored

_Value = TypeVar("_Value")


class Transform(ABC):
    """A subclass is a `stored` dataclass, and has an emitter in each export format."""

    @property
    def suffixes(self) -> tuple[str, ...]:
        """For each output, what it appends to the feature's name."""
        return ("",)

    @abstractmethod
    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> Iterable[np.ndarray]:
        """Return a (rows,) array per output, without modifying the (rows,) `values`.

        NaN is a missing value. `on_warning` prefixes its message with the column's name.
        """


@stored("transform.branch")
@dataclass(frozen=True)
class Branch:
    transforms: Annotated[tuple["Transform | Branches", ...], "transforms"]
    suffix: Annotated[str, "suffix"] = ""  # appended to its features' names
    # Features of one group share a prior variance. 0 keeps the enclosing branch's group.
    prior_group: Annotated[int, "prior_group"] = 0


@stored("transform.branches")
@dataclass(frozen=True)
class Branches:
    """A single input goes to every branch. Of several inputs, each goes to its own branch."""

    branches: Annotated[tuple[Branch, ...], "branches"]


Transforms = tuple[Transform | Branches, ...]


def compose_transforms(
    transforms: Transforms,
    value: _Value,
    apply: Callable[[Transform, _Value], Iterable[_Value]],
    enter_branch: Callable[[Branch, _Value], _Value] = lambda _, value: value,
) -> list[_Value]:
    """Return the outputs of `transforms` for the input `value`, in feature order.

    `apply` gives one transform's outputs. A value may be an array, a feature's name, an ONNX
    tensor or a C expression, so that prediction and exports share this one traversal.
    """
    values = [value]
    for transform in transforms:
        if isinstance(transform, Branches):
            inputs = values * len(transform.branches) if len(values) == 1 else values
            values = []
            for branch, branch_input in zip(transform.branches, inputs, strict=True):
                value = enter_branch(branch, branch_input)
                values += compose_transforms(branch.transforms, value, apply, enter_branch)
        else:
            values = [output for value in values for output in apply(transform, value)]
    return values


def map_transforms(
    transforms: Transforms, function: Callable[[Transform], Transform]
) -> Transforms:
    """Return `transforms` with `function` applied to each, branches included, in feature order."""

    def map_branch(branch: Branch) -> Branch:
        return replace(branch, transforms=map_transforms(branch.transforms, function))

    return tuple(
        Branches(tuple(map(map_branch, step.branches)))
        if isinstance(step, Branches)
        else function(step)
        for step in transforms
    )
