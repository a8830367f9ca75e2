"""Builds the kernel's scorer from a network, a cost and rows."""

import ctypes
import functools
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from mcdist.kernel.columns import LANES, compile_activation
from mcdist.kernel.compiling import compile_address
from mcdist.kernel.context import BLOCK_ROWS, to_blocks
from mcdist.kernel.forward import compile_forward
from mcdist.kernel.pointers import allocate_aligned
from mcdist.kernel.prefilter import compile_prefilter
from mcdist.kernel.program import CostHead, KernelSpec
from mcdist.kernel.scorer import MEASURE_SIGNATURE, Scorer
from mcdist.model import callbacks
from mcdist.model.activations import get_activation
from mcdist.model.buckets import allocate_scratch
from mcdist.model.costs import CostTargets, LossSpec, get_cost_definition
from mcdist.model.costs.definition import build_values_head
from mcdist.model.examples import Examples
from mcdist.model.links import ELEMENTWISE_LINKS, LINKS
from mcdist.model.network import Network
from mcdist.model.user_function import UserFunction

_PREDICTION_ROWS = 65536
NO_WEIGHTS = np.zeros(0, np.float32)


def _build_kernel_spec(network: Network, head: CostHead, head_name: str) -> KernelSpec:
    activation = network.activation if len(network.sizes) > 2 else "identity"
    definition = get_activation(activation)
    return KernelSpec(
        name=f"{network.sizes} {activation if definition.apply else 'custom'} {head_name}",
        sizes=network.sizes,
        activation=definition.apply,
        head=head,
        is_piecewise_linear=bool(definition.scaling),
        may_overflow=len(network.sizes) > 2 and not definition.is_bounded,
    )


def _build_forward_scorer(
    network: Network, spec: KernelSpec, inputs: np.ndarray, row_count: int
) -> tuple[Scorer, np.ndarray]:
    """Return a scorer of `network` on the blocks `inputs`, and the array for the head's values."""
    head, padded_rows = spec.head, len(inputs) * BLOCK_ROWS
    values = allocate_aligned(head.value_count * padded_rows)
    scorer = Scorer(
        sums=head.sums,
        forward=compile_forward(spec, row_count),
        inputs=inputs,
        values=values,
        value_count=head.value_count,
        rows=row_count,
        padded_rows=padded_rows,
    )
    if not spec.activation and isinstance(network.activation, UserFunction):
        scorer.set_fields(activation=callbacks.build_activation(scorer, network.activation))
    return scorer, values.reshape(head.value_count, padded_rows)


class Objective:
    """The paper's C as a function of the weights. `inputs` may supply the input blocks."""

    def __init__(
        self,
        network: Network,
        loss_spec: LossSpec,
        examples: Examples,
        inputs: np.ndarray | None = None,
    ) -> None:
        self.network, self.loss_spec, self.examples = network, loss_spec, examples
        self.definition = get_cost_definition(loss_spec.cost)
        self.inputs = to_blocks(examples.inputs) if inputs is None else inputs

    def build_scorer(self) -> Scorer:
        loss_spec, row_count = self.loss_spec, len(self.examples)
        spec = _build_kernel_spec(self.network, *self._build_head())
        scorer, values = _build_forward_scorer(self.network, spec, self.inputs, row_count)
        scorer.set_fields(**self._arrays)
        scorer.compile_prefilter = functools.partial(compile_prefilter, spec)
        if isinstance(loss_spec.cost, UserFunction):
            measure = callbacks.build_measure(scorer, loss_spec, self.examples, values)
            scorer.set_fields(measure=measure, scratch=np.zeros(loss_spec.output_count))
        elif function := self.definition.measure:
            scratch = allocate_scratch(row_count if self.definition.reads_targets else 0)
            measure = compile_address(function, MEASURE_SIGNATURE, loss_spec.cost)
            scorer.set_fields(measure=measure, scratch=scratch)
        return scorer

    def _build_head(self) -> tuple[CostHead, str]:
        if self.definition.build_head:
            return self.definition.build_head(self.loss_spec.output_count), str(self.loss_spec.cost)
        link = "probabilities" if self.loss_spec.class_count else "outputs"
        return build_values_head(link, self.loss_spec.output_count), link

    @functools.cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        loss_spec, examples = self.loss_spec, self.examples
        if self.definition.prepare_targets:
            # Only ratios of weights matter, and single precision has a small range.
            normalized = replace(examples, weights=examples.weights / examples.weights.max())
            targets = self.definition.prepare_targets(loss_spec, normalized)
            needs_truth = bool(self.definition.measure) and self.definition.reads_targets
        else:
            units = [*loss_spec.target_mean, *loss_spec.target_scale]
            if loss_spec.class_count:
                units = [0.0] * loss_spec.output_count + [1.0] * loss_spec.output_count
            targets, needs_truth = CostTargets(examples.targets, examples.weights, units), True
        table = np.column_stack([targets.columns, targets.weights])
        blocks = to_blocks(table)
        blocks[-1, -1, (len(table) - 1) % BLOCK_ROWS + 1 :] = 0  # padding has weight 0
        arrays = {"targets": blocks, "constants": np.array(targets.constants, float)}
        return arrays | ({"truth": np.ascontiguousarray(table.T)} if needs_truth else {})


def apply_link(link: str, scores: np.ndarray) -> np.ndarray:
    if link not in ELEMENTWISE_LINKS:
        return run_network(Network((scores.shape[1],)), NO_WEIGHTS, scores, link)
    values = np.zeros(-(-scores.size // LANES) * LANES, np.float32)
    results = values[: scores.size].reshape(scores.shape)
    results[:] = scores
    _compile_elementwise_link(link)(0, values.ctypes.data, len(values))
    return results


@functools.cache
def _compile_elementwise_link(link: str) -> Callable[[int, int, int], float]:
    """Return `link` as an in-place activation, which needs no scorer to be built for each call."""
    address = compile_activation(f"link {link}", lambda output: LINKS[link]([output])[0])
    return ctypes.CFUNCTYPE(ctypes.c_double, *[ctypes.c_int64] * 3)(address)


def run_network(
    network: Network, weights: np.ndarray, inputs: np.ndarray, link: str = "outputs"
) -> np.ndarray:
    """Return `link` of the outputs (the paper's step 3) in the search's float32 arithmetic."""
    count = network.sizes[-1]
    results = np.empty((len(inputs), count), np.float32)
    spec = _build_kernel_spec(network, build_values_head(link, count), link)
    for start in range(0, len(inputs), _PREDICTION_ROWS):
        chunk = inputs[start : start + _PREDICTION_ROWS]
        scorer, values = _build_forward_scorer(network, spec, to_blocks(chunk), len(chunk))
        scorer.compute_costs(weights[None])
        results[start : start + len(chunk)] = values[:, : len(chunk)].T
    return results


def evaluate_scores(loss_spec: LossSpec, scores: np.ndarray, examples: Examples) -> float:
    """Return the cost on `examples` of precomputed `scores`, such as an ensemble's."""
    return create_score_evaluator(loss_spec, examples)(scores)


def evaluate_score_tables(
    loss_spec: LossSpec, tables: Iterable[np.ndarray], examples: Examples
) -> list[float]:
    return list(map(create_score_evaluator(loss_spec, examples), tables))


def create_score_evaluator(
    loss_spec: LossSpec, examples: Examples
) -> Callable[[np.ndarray], float]:
    """Return `evaluate_scores` as a function of the scores. Its scorer is slow to build."""
    if compute_from_scores := get_cost_definition(loss_spec.cost).compute_from_scores:
        return lambda scores: compute_from_scores(loss_spec, scores, examples)
    blocks = to_blocks(np.zeros((len(examples), loss_spec.output_count), np.float32))
    scorer = Objective(
        Network((loss_spec.output_count,)), loss_spec, examples, blocks
    ).build_scorer()

    def compute_cost(scores: np.ndarray) -> float:
        blocks[:] = to_blocks(scores)
        return float(scorer.compute_costs(NO_WEIGHTS[None])[0])

    return compute_cost
