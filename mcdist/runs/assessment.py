"""The model's part of a checkpoint: its shape, its costs and the comparison with baselines."""

import functools
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mcdist.errors import InputError
from mcdist.evaluation.baselines import CONSTANT, Baseline, fit_baselines, predict_out_of_fold
from mcdist.evaluation.comparison import MODEL, compare_with_baselines, merge_comparison
from mcdist.evaluation.out_of_fold import OutOfFold
from mcdist.evaluation.rules import compute_threshold, describe_rule, describe_rule_deviation
from mcdist.evaluation.target_errors import compute_target_errors, needs_target_errors
from mcdist.methods.protocol import Outcome
from mcdist.model.costs import (
    LossSpec,
    get_cost_definition,
    get_cost_display,
    get_function_name,
    get_target_link,
)
from mcdist.model.ensemble import NODE_WORK_PER_ROW
from mcdist.model.examples import Examples
from mcdist.model.network import Network
from mcdist.model.objective import evaluate_scores
from mcdist.model.predictor import Predictor
from mcdist.runs import schema
from mcdist.runs.assembly import MAX_RULE_ROWS, assemble_model
from mcdist.runs.expert_schema import experts_to_arrays
from mcdist.runs.setup import FunctionSetup, NetworkSetup
from mcdist.runtime.record import LabelledArray
from mcdist.serialization import finite_or_none
from mcdist.summary import SummaryJson

_MAX_TIME_FRACTION = 0.03  # of a running search, spent on interim assessments
_MAX_UNTHROTTLED_SECONDS = 0.1  # a faster assessment is never cached
_MAX_INTERIM_WORK = 4e9  # weights times rows
_MAX_INTERIM_OUTPUTS = 100  # with more, costs take seconds to compile and are left to the end


@dataclass(frozen=True)
class Assessment:
    summary: SummaryJson
    arrays: dict[str, LabelledArray]
    model: dict[str, Any] | None = None
    nodes: list[SummaryJson] = field(default_factory=list)  # further summary fields of each node
    failure_reason: str = ""  # if set, the status is "stopped" instead of "converged"


@dataclass
class FunctionAssessor:
    setup: FunctionSetup

    def assess_outcomes(self, outcomes: Sequence[Outcome], is_final: bool) -> Assessment:
        name, count = self.setup.function_spec.function.name, len(self.setup.origin)
        summary = {"cost": name, "cost_label": name, "cost_factor": 1, "weight_count": count}
        return Assessment(summary, schema.results_to_arrays(outcomes, count))


class NetworkAssessor:
    def __init__(self, setup: NetworkSetup) -> None:
        self.setup, self.architecture, self.subsets = setup, setup.architecture, setup.subsets
        self.loss_spec = setup.architecture.loss_spec
        self._cached: Assessment | None = None
        self._expiry_time = 0.0

    def assess_outcomes(self, outcomes: Sequence[Outcome], is_final: bool) -> Assessment:
        """Assess `outcomes`. Unless `is_final`, a large model gets fewer rows, and is cached."""
        if is_final:
            return self._assess_model(outcomes, True)
        start_time = time.monotonic()
        if self._cached and start_time < self._expiry_time:
            return self._cached
        with suppress(InputError):  # a custom function raised, but the run must still be saved
            if all(len(outcome.weights) for outcome in outcomes):
                self._cached = self._assess_model(outcomes, False)
        if (elapsed := time.monotonic() - start_time) > _MAX_UNTHROTTLED_SECONDS:
            self._expiry_time = start_time + elapsed / _MAX_TIME_FRACTION
        return self._cached or self._assess_without_model(outcomes)

    def _assess_without_model(self, outcomes: Sequence[Outcome]) -> Assessment:
        network = self.architecture.network
        empty = [Outcome(np.zeros(0), item.cost, item.counts, item.progress) for item in outcomes]
        arrays = schema.results_to_arrays(empty, network.weight_count)
        return Assessment(self._describe_model(network, 1), arrays)

    def _assess_model(self, outcomes: Sequence[Outcome], is_final: bool) -> Assessment:
        loss_spec, subsets = self.loss_spec, self.subsets
        work = sum(outcome.weights.size + NODE_WORK_PER_ROW for outcome in outcomes)
        row_limit = None if is_final else max(256, int(_MAX_INTERIM_WORK / work))
        if not is_final and self.loss_spec.output_count > _MAX_INTERIM_OUTPUTS:
            row_limit = 0
        max_rows = MAX_RULE_ROWS if row_limit is None else min(row_limit, MAX_RULE_ROWS)
        model, out_of_fold = assemble_model(self.setup, outcomes, max_rows)
        ensemble_size = max(len(node.members) for node in model.nodes)
        summary = self._describe_model(model.network, ensemble_size) | model.get_summary_fields()
        if experts := model.nodes[0].experts:
            summary |= {"expert_count": experts.leaf_count, "expert_weight": experts.weight}
        for subset in subsets.keys() - {"test"} if max_rows else ():
            cost = model.compute_cost(subsets[subset].take_rows(slice(row_limit)))
            summary[f"{subset}_cost"] = finite_or_none(cost)
        out_of_fold = None if "validation" in subsets else out_of_fold
        if out_of_fold:
            examples = subsets["train"].take_rows(out_of_fold.rows)
            compute_cost = functools.partial(model.compute_cost, examples)
            cost = out_of_fold.estimate_cost(compute_cost, model.compute_scores(examples.inputs))
            summary["validation_cost"] = finite_or_none(cost)
            summary["out_of_fold_rows"] = len(out_of_fold.rows)
        if loss_spec.class_count:
            labels = self.architecture.encoding.classes
            summary["rule"] = describe_rule(loss_spec, model.decision, labels)
            summary["threshold"] = compute_threshold(loss_spec, model.decision)
        if is_final and get_cost_definition(loss_spec.cost).find_threshold:
            summary["train_deviation"] = describe_rule_deviation(model, subsets["train"])
        if is_final:
            summary |= self._evaluate_baselines(model, out_of_fold)
        outcomes = [
            replace(outcome, weights=node.members)
            for outcome, node in zip(outcomes, model.nodes, strict=True)
        ]
        return Assessment(
            summary,
            schema.results_to_arrays(outcomes, model.network.weight_count)
            | schema.interval_model_to_arrays(model)
            | experts_to_arrays(model.nodes[0].experts),
            schema.model_to_json(model),
            self._compute_node_errors(model, row_limit),
            _find_failure_reason(summary),
        )

    def _describe_model(self, network: Network, ensemble_size: int) -> SummaryJson:
        labels = self.architecture.encoding.classes
        label, factor = get_cost_display(self.loss_spec)
        return {
            "task": self.architecture.encoding.task,
            "cost": get_function_name(self.loss_spec.cost),
            "cost_label": label,
            "cost_factor": factor,
            "link": "log" if get_target_link(self.architecture.searched_loss_spec.cost) else None,
            "activation": get_function_name(network.activation),
            "sizes": list(network.sizes),
            "weight_count": network.weight_count,
            "vote": ensemble_size,
            "expert_count": 0,
            "rows": {subset: len(examples) for subset, examples in self.subsets.items()},
            "validation_chose": "validation" in self.subsets and self.setup.method.uses_validation,
            "test_cost": None,
            "tree": [
                {"left": [labels[k] for k in split.left], "right": [labels[k] for k in split.right]}
                for split in self.architecture.splits
            ],
        }

    def _compute_node_errors(self, model: Predictor, row_limit: int | None) -> list[SummaryJson]:
        train = self.subsets["train"].take_rows(slice(row_limit))
        nodes: list[SummaryJson] = [{} for _ in model.splits]
        for index, split in enumerate(model.splits):
            if len(examples := train.select_node_rows(split.get_sides(self.loss_spec.class_count))):
                log_odds = model.compute_node_log_odds(examples.inputs, index)
                error = evaluate_scores(LossSpec("error", 2), log_odds, examples)
                nodes[index] = {"rows": len(examples), "error": error}
        return nodes

    def _evaluate_baselines(self, model: Predictor, out_of_fold: OutOfFold | None) -> SummaryJson:
        subsets = {subset: self.setup.get_baseline_examples(subset) for subset in self.subsets}
        train, baselines = subsets["train"], fit_baselines(self.loss_spec, subsets["train"])
        costs = {
            name: {
                subset: finite_or_none(baseline.compute_cost(examples))
                for subset, examples in subsets.items()
            }
            for name, baseline in baselines.items()
        }
        baseline_inputs = {}
        if out_of_fold:
            examples = train.take_rows(out_of_fold.rows)
            for name, baseline in baselines.items():
                cost_inputs = predict_out_of_fold(baseline, train, out_of_fold.rows)
                cost = evaluate_scores(self.loss_spec, cost_inputs, examples)
                costs[name]["validation"] = finite_or_none(cost)
                baseline_inputs[name] = cost_inputs
        summary: SummaryJson = {"baselines": costs}
        if needs_target_errors(self.loss_spec):
            subset = "validation" if "validation" in subsets else "train"
            if not out_of_fold:
                baseline_inputs = {
                    name: baseline.compute_cost_inputs(subsets[subset])
                    for name, baseline in baselines.items()
                }
            errors = self._compute_errors(model, baseline_inputs, subset, out_of_fold)
            summary[f"{'validation' if out_of_fold else subset}_errors"] = errors
        if test := self.subsets.get("test"):
            return merge_comparison(summary, self._compare_on_test_rows(model, baselines, test))
        return summary

    def _compute_errors(
        self,
        model: Predictor,
        baseline_inputs: dict[str, np.ndarray],
        subset: str,
        out_of_fold: OutOfFold | None,
    ) -> SummaryJson:
        """Return the errors of the model and each baseline on `subset`, or its out-of-fold rows."""
        examples = self.subsets[subset].take_rows(out_of_fold.rows if out_of_fold else slice(None))
        scores = model.compute_scores(examples.inputs)
        return {MODEL: compute_target_errors(self.loss_spec, scores, examples, out_of_fold)} | {
            name: compute_target_errors(self.loss_spec, inputs, examples)
            for name, inputs in baseline_inputs.items()
        }

    def _compare_on_test_rows(
        self, model: Predictor, baselines: dict[str, Baseline], test: Examples
    ) -> SummaryJson:
        loss_spec, scores = self.loss_spec, model.compute_scores(test.inputs)
        inputs = {MODEL: model.decision.compute_cost_inputs(loss_spec, scores, test.cost_values)}
        baseline_test = self.setup.get_baseline_examples("test")
        for name, baseline in baselines.items():
            inputs[name] = baseline.compute_cost_inputs(baseline_test)
        return compare_with_baselines(loss_spec, inputs, test, self.architecture.ordered, "test")


def _find_failure_reason(summary: SummaryJson) -> str:
    cost = summary.get("train_cost")
    constant = summary.get("baselines", {}).get(CONSTANT, {}).get("train")
    if constant is not None and (cost is None or cost > constant + 1e-3 * abs(constant) + 1e-12):
        return "the model loses to a constant on its training rows"
    return ""
