"""A method, a cost and an activation, each added by one entry. As a script, it is `mcdist`."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import numpy as np

from mcdist.cli.main import main
from mcdist.kernel.generator import generate_draws
from mcdist.methods.method import Method
from mcdist.methods.options import ACTIVATION, BOUNDS, HIDDEN
from mcdist.methods.problem import Problem
from mcdist.methods.protocol import EvaluationCounts, NewState, Outcome, SearchStep
from mcdist.methods.registry import METHODS
from mcdist.model.activations import ACTIVATIONS, Activation
from mcdist.model.costs import COSTS, Cost, CostTargets
from mcdist.model.costs.definition import build_mean_head
from mcdist.options import Option, make_float_parser, make_integer_parser
from mcdist.serialization import stored

DRAW_COUNT = Option(
    "draw_count",
    "Draws.",
    "N",
    make_integer_parser(1, 10**6),
    default=100,
    resume_help="More draws.",
)
SLACK = Option(
    "slack",
    "The residual that has no loss.",
    "S",
    make_float_parser(lambda slack: slack >= 0, "0 or more"),
    0.0,
)


@stored("toy.state")
@dataclass(frozen=True)
class ToyState:
    count: Annotated[int, "count"]
    best: Annotated[np.ndarray, "best"]
    cost: Annotated[float, "cost"] = np.inf


@dataclass(frozen=True)
class ToySearch:
    problem: Problem
    draw_count: int

    def evaluate_draws(self):
        draws = generate_draws(self.problem.box.to_region(), 0, 0, np.arange(self.draw_count))
        costs = self.problem.compute_costs(draws)
        return ToyState(self.draw_count, draws[[costs.argmin()]], float(costs.min()))

    def compile_kernels(self):
        pass

    def create_state(self):
        return ToyState(0, np.zeros((0, len(self.problem.box.low)), "f4"))

    def plan_tasks(self, state, pending, limits):
        return (
            []
            if pending or state.count == self.draw_count
            else [SearchStep(ToySearch.evaluate_draws)]
        )

    def apply_result(self, state, result: NewState):
        return result.state

    def get_outcome(self, state):
        status = "converged" if state.count == self.draw_count else "running"
        return Outcome(state.best, state.cost, EvaluationCounts(state.count), 1.0, status=status)

    def reopen_state(self, state, more_time):
        return state


@stored("toy")
@dataclass(frozen=True, kw_only=True)
class ToyMethod(Method):
    draw_count: Annotated[int, "draw_count"]

    name: ClassVar = "toy"
    options: ClassVar = (HIDDEN, ACTIVATION, BOUNDS, DRAW_COUNT)

    @classmethod
    def from_request(cls, request, box, names):
        return cls(draw_count=request[DRAW_COUNT])

    def create_search(self, problem, stream, start):
        return ToySearch(problem, self.draw_count)

    def extend_budget(self, request, summary):
        return replace(self, draw_count=request[DRAW_COUNT])

    def describe_search(self, summary):
        return [f"{self.draw_count} random draws"]


def prepare_slack_targets(loss_spec, examples):
    (scale,) = loss_spec.target_scale
    standardized = (examples.targets - loss_spec.target_mean) / scale
    return CostTargets(
        standardized, examples.weights, [examples.weights.sum() / scale, loss_spec[SLACK] / scale]
    )


def compute_slack_loss(row):
    return (abs(row.targets[0] - row.outputs[0]) - row.constant(1)).clamp_min(0.0)


METHODS["toy"] = ToyMethod
COSTS["slack"] = Cost(
    ("regress",),
    prepare_slack_targets,
    lambda outputs: build_mean_head(compute_slack_loss, outputs),
    options=(SLACK,),
)
ACTIVATIONS["clip"] = Activation(lambda z: z.clamp_min(-1.0).clamp_max(1.0), mirror=0.0)

if __name__ == "__main__":
    main()
