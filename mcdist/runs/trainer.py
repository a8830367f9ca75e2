"""Training of a run, from its setup or its last checkpoint to its final checkpoint."""

import logging
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np

from mcdist.errors import Interrupted, McdistError
from mcdist.evaluation.comparison import merge_comparison
from mcdist.methods.protocol import TIME_LIMIT_REASON, EvaluationCounts, Outcome, Search
from mcdist.model.user_function import UserFunction
from mcdist.runs import schema
from mcdist.runs.assessment import Assessment, FunctionAssessor, NetworkAssessor
from mcdist.runs.expert_schema import EXPERT_WEIGHTS
from mcdist.runs.resampler import Resampler
from mcdist.runs.resampling_search import ResamplingSearch
from mcdist.runs.setup import FunctionSetup, Setup
from mcdist.runtime import store
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.critical_path import CriticalPath
from mcdist.runtime.driver import ActiveSearch, Driver
from mcdist.runtime.packing import pack_state, unpack_state
from mcdist.runtime.pool import open_pool
from mcdist.runtime.processor import report_missing_fma
from mcdist.runtime.progress import open_progress_reporter
from mcdist.runtime.record import LabelledArray, Record
from mcdist.runtime.signals import catch_signals
from mcdist.runtime.tasks import SearchSet
from mcdist.serialization import finite_or_none
from mcdist.summary import FINISHED_STATUSES, NodeSummary, RunSummary

logger = logging.getLogger("mcdist")

_MAX_SHORT_RUN_ROWS = 50_000  # over all nodes; a larger run starts its workers immediately


class Trainer:
    def __init__(
        self, setup: Setup, checkpoint: Record | None = None, verbose: bool = False
    ) -> None:
        """With `checkpoint`, training resumes from it under the budget of `setup`."""
        self.setup, self.method, self.verbose = setup, setup.method, verbose
        self.writer: store.RunWriter | None = None
        nodes, self.resampling_search = setup.create_searches(), None
        self.assessor: FunctionAssessor | NetworkAssessor
        if isinstance(setup, FunctionSetup):
            self.assessor = FunctionAssessor(setup)
        else:
            self.assessor = NetworkAssessor(setup)
            if setup.resampling:
                self.resampling_search = ResamplingSearch(Resampler(setup, setup.resampling))
        self.searches: tuple[Search, ...] = (*nodes, *filter(None, [self.resampling_search]))
        self.has_new_functions = bool(checkpoint and _has_changed_functions(setup, checkpoint))
        if checkpoint:
            states = self._reopen_states(checkpoint)
        else:
            states = [search.create_state() for search in self.searches]
        active = [ActiveSearch(*pair) for pair in zip(self.searches, states, strict=True)]
        self.driver = Driver(active, len(nodes), self.method.time)
        self._weights_to_improve: list[np.ndarray] | None = None  # those before time was added
        if checkpoint:
            self._restore_driver(checkpoint)

    def _restore_driver(self, checkpoint: Record) -> None:
        driver, summary = self.driver, RunSummary.from_json(checkpoint.attrs["summary"])
        driver.seconds, driver.task_seconds = summary.seconds, summary.task_seconds
        driver.history = list(map(tuple, checkpoint.arrays["history"].values.tolist()))
        path_seconds = summary.critical_path_seconds or min(summary.seconds, summary.task_seconds)
        for active in driver.searches:
            active.critical_path = CriticalPath(path_seconds)
        if self.method.time and self._has_more_time(checkpoint):
            driver.extension_start = summary.seconds
            if any(outcome.status == "running" for outcome in self._node_outcomes):
                self._weights_to_improve = _list_weights(checkpoint.arrays)

    def _has_more_time(self, checkpoint: Record) -> bool:
        return self.method.time != checkpoint.attrs["procedure"]["time"]

    def _reopen_states(self, checkpoint: Record) -> list[Any]:
        more_time = self._has_more_time(checkpoint)
        states = unpack_state(checkpoint.attrs["state"], checkpoint.arrays)
        pairs = list(zip(self.searches, states, strict=True))
        if self.has_new_functions:
            pairs = [(search, search.rescore_state(state)) for search, state in pairs]
        return [search.reopen_state(state, more_time) for search, state in pairs]

    def run_searches(self, cluster_config: ClusterConfig) -> Record:
        """Run to the end and return the final checkpoint. A signal or error also commits one."""
        driver, saved_seconds = self.driver, None
        if self.writer and (size_warning := self.method.describe_sample_log(driver.node_count)):
            driver.log_samples = self._log_samples
            self.print_message(
                f"Saving every draw's cost takes up to 24 bytes each: {size_warning}"
            )

        def save_progress() -> None:
            nonlocal saved_seconds
            if self.writer and saved_seconds != driver.task_seconds:  # a task has finished
                saved_seconds = driver.task_seconds
                self._commit_checkpoint("running")

        with catch_signals(self.writer is not None) as signals:
            try:
                if not driver.is_finished:
                    save_progress()
                    if not isinstance(self.setup, FunctionSetup):
                        report_missing_fma(self.print_message if self.verbose else None)
                    searches = SearchSet(self.searches)
                    with (
                        open_pool(cluster_config, searches, self._can_start_in_process()) as pool,
                        open_progress_reporter(self.verbose) as progress,
                    ):
                        driver.run_searches(pool, save_progress, progress, lambda: bool(signals))
                        if not driver.is_finished:  # before the slow shutdown of the workers
                            self._commit_checkpoint("interrupted", f"it received {signals[0]}")
                if driver.is_finished:
                    return self._commit_checkpoint(*self._get_final_status())
            except Exception as error:
                with suppress(McdistError):
                    self._commit_checkpoint("failed", str(error))
                raise
            assert self.writer
            raise Interrupted(
                f"stopped by {signals[0]}, and saved: continue with `mcdist resume "
                f"{self.writer.location}`"
            )

    def _can_start_in_process(self) -> bool:
        """Return False for large runs, and for custom functions, which could block SIGINT."""
        has_custom = any(isinstance(item, UserFunction) for item in self.setup.functions.values())
        row_count = sum(search.problem.row_count for search in self.searches)
        return not has_custom and row_count <= _MAX_SHORT_RUN_ROWS

    @property
    def _node_outcomes(self) -> list[Outcome]:
        return [active.outcome for active in self.driver.searches[: self.driver.node_count]]

    def print_message(self, line: str) -> None:
        if self.verbose:
            print(line, file=sys.stderr)

    def _get_final_status(self) -> tuple[str, str]:
        outcomes = self._node_outcomes
        if self.driver.running_searches:
            return "stopped", self.driver.running_searches[0].outcome.reason or TIME_LIMIT_REASON
        worst = next((item for item in outcomes if item.status == "stopped"), outcomes[0])
        if len(outcomes) > 1 and worst.status == "converged":
            return worst.status, f"all {len(outcomes)} nodes finished"
        return worst.status, worst.reason

    def _commit_checkpoint(self, status: str, reason: str = "") -> Record:
        record = self.build_checkpoint(status, reason)
        if self.writer:
            self.writer.commit_checkpoint(record)
        return record

    def build_checkpoint(self, status: str, reason: str = "") -> Record:
        driver, outcomes = self.driver, self._node_outcomes
        assessment = self.assessor.assess_outcomes(outcomes, status in FINISHED_STATUSES)
        if assessment.failure_reason:
            status, reason = "stopped", f"{reason}, but {assessment.failure_reason}"
        summary = self._build_summary(status, reason, assessment)
        if summary.is_finished and self._is_unchanged(assessment):
            note = f"The model is unchanged: {self.method.explain_unchanged_model(summary)}."
            summary = replace(summary, notes=[*summary.notes, note])
            if not self.verbose:  # the command line prints the summary's notes
                logger.warning(note)
        state, arrays = pack_state(tuple(active.state for active in driver.searches))
        history = np.array(driver.history, float).reshape(-1, 3)
        attrs = {
            "format": schema.FORMAT,
            "procedure": schema.method_to_json(self.method),
            "functions": schema.functions_to_json(self.setup),
            "summary": summary.to_json(),
            "model": assessment.model,
            "state": state,
        }
        arrays["history"] = LabelledArray(("entry", "seconds_samples_cost"), history)
        return Record(attrs, arrays | assessment.arrays)

    def _is_unchanged(self, assessment: Assessment) -> bool:
        before, after = self._weights_to_improve or [], _list_weights(assessment.arrays)
        return len(before) == len(after) and all(map(np.array_equal, before, after))

    def _build_summary(self, status: str, reason: str, assessment: Assessment) -> RunSummary:
        driver, method, outcomes = self.driver, self.method, self._node_outcomes
        counts = sum((active.outcome.counts for active in driver.searches), EvaluationCounts())
        nodes = tuple(
            NodeSummary.from_json(
                {"status": outcome.status, "train_cost": finite_or_none(outcome.cost)}
                | outcome.details
                | node_fields
            )
            for outcome, node_fields in zip(outcomes, assessment.nodes or repeat({}), strict=False)
        )
        summary = RunSummary(
            status=status,
            reason=reason,
            method=method.name,
            sample_count=counts.samples,
            invalid_count=counts.invalid,
            seconds=driver.seconds,
            task_seconds=driver.task_seconds,
            critical_path_seconds=driver.critical_path_seconds,
            round_count=sum(outcome.rounds for outcome in outcomes),
            retained_count=sum(len(outcome.retained_draws) for outcome in outcomes),
            required_count=sum(outcome.required_count for outcome in outcomes),
            train_cost=nodes[0].train_cost if len(nodes) == 1 else None,
            validation_cost=None,
            nodes=nodes,
        ).merge_fields(assessment.summary)
        if self.resampling_search and status != "failed":
            fields = self.resampling_search.compute_summary_fields(driver.searches[-1].state)
            summary = RunSummary.from_json(merge_comparison(summary.to_json(), fields))
        summary = summary.merge_fields(method.get_summary_fields(summary))
        return summary.merge_fields(
            {"search": method.describe_search(summary), "remarks": method.get_notes(summary)}
        )

    def _log_samples(self, counts: EvaluationCounts) -> None:
        assert self.writer
        streams, starts, costs = zip(*counts.log, strict=True)
        sizes = [len(batch) for batch in costs]
        indices = [start + np.arange(count) for start, count in zip(starts, sizes, strict=True)]
        columns = {"stream": np.repeat(streams, sizes), "index": np.concatenate(indices)}
        self.writer.append_samples(columns | {"cost": np.concatenate(costs)})


def _list_weights(arrays: dict[str, LabelledArray]) -> list[np.ndarray]:
    return [arrays[name].values for name in ("weights", EXPERT_WEIGHTS) if name in arrays]


def _has_changed_functions(setup: Setup, checkpoint: Record) -> bool:
    stored = schema.functions_from_record(checkpoint)
    return any(
        isinstance(function, UserFunction) and not function.matches(stored[role])  # type: ignore[arg-type]
        for role, function in setup.functions.items()
    )
