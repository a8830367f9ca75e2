"""Train, resume and load runs. The command line and the estimators are thin layers on this."""

import functools
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mcdist.config import TrainConfig, get_budget_options, get_option_names
from mcdist.data.formatting import emit_warning
from mcdist.errors import InputError, RunExistsError
from mcdist.options import format_flag, pop_fields
from mcdist.runs import schema
from mcdist.runs.function_request import build_function_setup, get_minimize_option_names
from mcdist.runs.functions import bind_functions, probe_functions
from mcdist.runs.migrations import migrate_checkpoint, migrate_setup
from mcdist.runs.request import build_network_setup
from mcdist.runs.resume import RunPlan, copy_budget, extend_budget
from mcdist.runs.run import Run, load
from mcdist.runs.setup import FunctionSetup, NetworkSetup, Setup
from mcdist.runs.status import Location, status
from mcdist.runs.trainer import Trainer
from mcdist.runtime import store
from mcdist.runtime.cluster_config import ClusterConfig
from mcdist.runtime.record import Record
from mcdist.summary import RunSummary, SummaryJson

__all__ = ["Minimum", "Run", "build_network_setup", "load", "minimize", "resume", "status", "train"]

logger = logging.getLogger("mcdist")


def train(
    data: Any,
    y: Any = None,
    *,
    run: Location | None = None,
    sample_weight: Any = None,
    groups: Any = None,
    continues: bool = False,
    verbose: bool = False,
    **options: Any,
) -> Run:
    """Train a network on a table: a path, a data frame (pandas, Polars, PyArrow) or an array.

    `options` are those of `mcdist train` (such as `target`, `hidden`, `cost`, `workers`), and
    `client`. With `run`, a directory or an S3 address, it is checkpointed there. `continues`
    resumes that run if it exists with the same data and settings. `groups` holds one label per row,
    in place of the column `group`.

    >>> import numpy as np
    >>> inputs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    >>> train(inputs, ["same", "other", "other", "same"], workers=1).predict(inputs).tolist()
    ['same', 'other', 'other', 'same']
    """
    cluster_config = _pop_cluster_config(options)
    config, location = TrainConfig(**options), _to_location(run)
    if location and not continues and store.has_run(location):
        raise RunExistsError(f"{location} already holds a run: resume it, or choose another --run")
    build_setup = functools.partial(
        build_network_setup, data, config, y, sample_weight, groups=groups
    )
    plan = RunPlan.from_location(location, NetworkSetup, build_setup)
    if not verbose:  # verbose mode prints every note instead
        for note in plan.setup.notes:
            emit_warning(note)
    return _start_or_resume_run(plan, cluster_config, verbose)


@dataclass(frozen=True)
class Minimum:
    x: np.ndarray
    cost: float
    summary: SummaryJson
    intervals: dict[str, np.ndarray]  # the columns of `mcdist weights`

    @property
    def parameters(self) -> dict[str, float]:
        return dict(zip(self.intervals["name"], self.x.tolist(), strict=True))


def minimize(
    cost: Callable[[np.ndarray], float] | str,
    bounds: Any,
    *,
    names: Any = None,
    run: Location | None = None,
    accept_changed: bool = False,
    verbose: bool = False,
    **options: Any,
) -> Minimum:
    """Minimise `cost(x)` within `bounds`: a (low, high) pair for each element of x, or a dict.

    `options` are the search and worker options of `train`. If `run` holds this search already, it
    resumes with the budget (`chains`, `time`, `max_rounds`, `narrow`) given now as the total.

    >>> result = minimize(lambda x: abs(x[0] - 1) + abs(x[1] + 2), [(-5, 5), (-5, 5)], workers=1)
    >>> result.x.round(3).tolist()
    [1.0, -2.0]
    """
    cluster_config = _pop_cluster_config(options)
    if unsupported := sorted(options.keys() & get_option_names() - get_minimize_option_names()):
        raise InputError(f"minimize has no option {unsupported[0]}")
    config, location = TrainConfig(**options), _to_location(run)
    build_setup = functools.partial(build_function_setup, cost, bounds, names, config)
    plan = RunPlan.from_location(location, FunctionSetup, build_setup, accept_changed)
    finished = _start_or_resume_run(plan, cluster_config, verbose)
    table = finished.weights()
    return Minimum(table["estimate"], finished.summary["train_cost"], finished.summary, table)


def resume(
    run: Location,
    *,
    cost: Any = None,
    activation: Any = None,
    accept_changed: bool = False,
    verbose: bool = False,
    **options: Any,
) -> Run:
    """Resume or extend the run at `run`. `time` is added; other budgets are new totals.

    A custom `cost` or `activation` must be given again. Workers are chosen as for `train`.
    """
    cluster_config = _pop_cluster_config(options)
    for name in sorted(options.keys() & get_option_names() - get_budget_options().keys()):
        raise InputError(f"{format_flag(name)} cannot be changed when resuming")
    with store.RunWriter.open_run(os.fspath(run)) as writer:
        checkpoint = migrate_checkpoint(writer.read_checkpoint())
        record = migrate_setup(store.read_setup(writer.location))
        model_spec = schema.model_spec_from_records(record, checkpoint)
        model_spec = bind_functions(model_spec, cost, activation, accept_changed)
        setup = schema.setup_from_record(record, model_spec)
        probe_functions(setup)
        setup = replace(setup, method=extend_budget(checkpoint, options))
        return _resume_run(writer, setup, checkpoint, cluster_config, verbose)


def _start_or_resume_run(plan: RunPlan, cluster_config: ClusterConfig, verbose: bool) -> Run:
    setup, location = plan.setup, plan.location
    if location and plan.is_stored:
        with store.RunWriter.open_run(location) as writer:
            checkpoint = migrate_checkpoint(writer.read_checkpoint())
            method = extend_budget(checkpoint, {})
            if isinstance(setup, FunctionSetup):
                method = copy_budget(method, plan.requested_method)
            setup = replace(setup, method=method)
            return _resume_run(writer, setup, checkpoint, cluster_config, verbose)
    trainer = Trainer(setup, verbose=verbose)
    if not location and setup.method.describe_sample_log(1):
        raise InputError("save_samples needs a run directory to save them in")
    with ExitStack() as stack:
        if location:
            checkpoint, record = trainer.build_checkpoint("running"), schema.setup_to_record(setup)
            writer = store.RunWriter.create_run(location, record, checkpoint, setup.sources)
            trainer.writer = stack.enter_context(writer)
        for note in setup.notes:
            trainer.print_message(note)
        return Run(setup.model_spec, trainer.run_searches(cluster_config), location, setup)


def _resume_run(
    writer: store.RunWriter,
    setup: Setup,
    checkpoint: Record,
    cluster_config: ClusterConfig,
    verbose: bool,
) -> Run:
    trainer = Trainer(setup, checkpoint, verbose)
    trainer.writer = writer
    summary, driver = RunSummary.from_json(checkpoint.attrs["summary"]), trainer.driver
    if summary.is_finished and driver.is_finished and not trainer.has_new_functions:
        hint = "--time" if driver.running_searches else setup.method.get_resume_hint(summary)
        advice = hint and f"to search further, resume it with {hint}"
        advice = advice or "more search would not change it"
        logger.warning(
            "Nothing to do: %s has ended (%s); %s", writer.location, summary.reason, advice
        )
    else:
        checkpoint = trainer.run_searches(cluster_config)
    return Run(setup.model_spec, checkpoint, writer.location, setup)


def _to_location(run: Location | None) -> str | None:
    return None if run is None else os.fspath(run)


def _pop_cluster_config(options: dict[str, Any]) -> ClusterConfig:
    """Remove from `options` those that are fields of `ClusterConfig`, and return it."""
    values = pop_fields(options, ClusterConfig)
    return options.pop("cluster_config", None) or ClusterConfig(**values)
