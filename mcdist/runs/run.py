"""A trained run: its summary, its weights, and what it predicts."""

import contextlib
import functools
import os
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from mcdist.data.formatting import MessageCallback, emit_warning
from mcdist.data.options import DEFAULT_TABLE_OPTIONS, TableOptions
from mcdist.data.preprocessing.encoder import Encoding, PredictionRows
from mcdist.data.preprocessing.record_encoder import RowReader
from mcdist.errors import InputError, McdistError
from mcdist.evaluation.importance import compute_importance
from mcdist.model.examples import Examples
from mcdist.model.predictor import Predictor
from mcdist.options import pop_fields
from mcdist.runs import schema
from mcdist.runs.explanations import Explainer, build_background, find_output_index
from mcdist.runs.functions import bind_functions
from mcdist.runs.migrations import migrate_setup
from mcdist.runs.pickling import PicklableRun
from mcdist.runs.predictions import (
    PredictionOptions,
    compute_finite_scores,
    compute_prediction_columns,
)
from mcdist.runs.scoring import evaluate_model, resolve_evaluation_loss
from mcdist.runs.setup import (
    SUBSET_NAMES,
    Architecture,
    FunctionSetup,
    FunctionSpec,
    NetworkSetup,
    Setup,
)
from mcdist.runs.status import Location, read_last_checkpoint
from mcdist.runs.weights import build_weight_table, convert_to_parameter_units
from mcdist.runtime import store
from mcdist.runtime.record import Record
from mcdist.summary import RunSummary, SummaryJson

_DEFAULT_COLUMNS = PredictionOptions()


def load(run: Location, *, cost: Any = None, activation: Any = None) -> "Run":
    """Open the run at `run`, finished or not. A custom `activation` is needed to predict."""
    location = os.fspath(run)
    setup, checkpoint = store.read_setup(location, arrays=False), read_last_checkpoint(location)
    if setup.attrs["kind"] == "function":  # it has no rows, and its arrays give the parameter count
        setup = store.read_setup(location)
    model_spec = schema.model_spec_from_records(migrate_setup(setup), checkpoint)
    return Run(bind_functions(model_spec, cost, activation), checkpoint, location)


def to_run(run: "Run | Location") -> "Run":
    return run if isinstance(run, Run) else load(run)


@dataclass
class Run(PicklableRun):
    """A trained run.

    `data` is a path, a data frame, an array, a dict of one row's values or a list of such dicts.
    `table_options` are the fields of `TableOptions`.
    """

    model_spec: Architecture | FunctionSpec
    checkpoint: Record
    location: str | None = None
    cached_setup: Setup | None = None
    cached_background: np.ndarray | None = None

    @property
    def summary(self) -> SummaryJson:
        return self.checkpoint.attrs["summary"] | {"run": self.location}

    @property
    def typed_summary(self) -> RunSummary:
        return RunSummary.from_json(self.summary)

    @property
    def architecture(self) -> Architecture:
        if isinstance(self.model_spec, FunctionSpec):
            raise InputError(
                "this run was made by mcdist.minimize, so it has no network: "
                "`weights` gives its parameters"
            )
        return self.model_spec

    @property
    def encoding(self) -> Encoding:
        return self.architecture.encoding

    @property
    def history(self) -> np.ndarray:
        """Rows of (seconds, candidates scored, the best model's training cost)."""
        return self.checkpoint.arrays["history"].values

    @property
    def setup(self) -> Setup:
        """The configuration and the encoded rows, read from the store on first use."""
        if self.cached_setup is None:
            if self.location is None:
                raise InputError(
                    "a pickled run has no rows: train with a run directory to keep them"
                )
            record = migrate_setup(store.read_setup(self.location))
            self.cached_setup = schema.setup_from_record(record, self.model_spec)
        return self.cached_setup

    @property
    def subsets(self) -> dict[str, Examples]:
        """The encoded training, validation and test rows."""
        return self.setup.subsets if isinstance(self.setup, NetworkSetup) else {}

    @functools.cached_property
    def predictor(self) -> Predictor:
        model = schema.model_from_record(self.checkpoint, self.architecture)
        return model or self._raise_no_model()

    def _raise_no_model(self) -> NoReturn:
        raise InputError(f"{self.location} has no model yet: resume it, or wait for it")

    def predict(self, data: Any, **table_options: Any) -> np.ndarray:
        """Return labels or values of shape (rows,), or (rows, targets) for several targets."""
        columns = list(self.predictions(data, **table_options).values())
        return columns[0] if len(columns) == 1 else np.column_stack(columns)

    def predict_proba(self, data: Any, **table_options: Any) -> np.ndarray:
        """Return probabilities of shape (rows, classes), in the order of `encoding.classes`."""
        if not self.encoding.classes:
            PredictionOptions(probabilities=True).check_supported(self.predictor)
        options = TableOptions(**table_options) if table_options else DEFAULT_TABLE_OPTIONS
        inputs = self._input_reader.read_rows(data, options, emit_warning).inputs
        return self.predictor.compute_probabilities(compute_finite_scores(self.predictor, inputs))

    def predictions(
        self, data: Any, *, on_message: MessageCallback = emit_warning, **options: Any
    ) -> dict[str, np.ndarray]:
        """Return the columns of `mcdist predict`.

        `options` are the fields of `PredictionOptions` and of `TableOptions`.
        """
        model, table_options, requested = self.predictor, DEFAULT_TABLE_OPTIONS, _DEFAULT_COLUMNS
        if options:  # checking them takes a tenth of a record's time
            table_options = TableOptions(**pop_fields(options, TableOptions))
            requested = PredictionOptions(**options)
            requested.check_supported(model)
        rows = self._read_new_rows(data, table_options, on_message)
        return compute_prediction_columns(model, self.encoding, rows, requested)

    def predict_class_indices(self, data: Any) -> np.ndarray:
        """Return each row's predicted class as an index into `encoding.classes`."""
        rows = self._read_new_rows(data, DEFAULT_TABLE_OPTIONS, emit_warning)
        scores = compute_finite_scores(self.predictor, rows.inputs)
        return self.predictor.predict_classes(scores, rows.cost_values)

    def explain(
        self,
        data: Any,
        *,
        label: Any = None,
        target: str | None = None,
        background: Any = None,
        precise: bool = False,
        on_message: MessageCallback = emit_warning,
        **table_options: Any,
    ) -> dict[str, np.ndarray]:
        """Return "baseline", then each input column's Shapley contribution, each of shape (rows,).

        A row adds up to its prediction of `target`, by default the first, or to its probability of
        the class `label`: by default the positive class of two, or else the predicted class.
        `background` is a table to compare with, in place of the training rows. `precise` gives a
        table of over 8 columns as many background rows as a narrower one, and is far slower.
        """
        options = TableOptions(**table_options) if table_options else DEFAULT_TABLE_OPTIONS
        output_index = find_output_index(self.encoding, label, target, on_message)
        rows = self._read_new_rows(data, options, on_message)
        if background is None and not precise:
            return self.explainer.explain_rows(rows, output_index)
        if background is None:
            inputs, weights = self._read_training_rows()
        else:
            inputs = self.encoding.read_inputs(background, options, on_message)
            weights = np.ones(len(inputs))
        model, architecture = self.predictor, self.architecture
        selected = build_background(model, architecture, inputs, weights, precise)
        return Explainer(model, architecture, selected).explain_rows(rows, output_index)

    @functools.cached_property
    def explainer(self) -> Explainer:
        return Explainer(self.predictor, self.architecture, self.background)

    @property
    def background(self) -> np.ndarray:
        """Synthetic encoded rows that represent the training rows in `explain`."""
        if self.cached_background is None:
            self.cached_background = build_background(
                self.predictor, self.architecture, *self._read_training_rows()
            )
        return self.cached_background

    def _read_training_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the encoded inputs and the row weights."""
        if self.cached_setup is None and self.location is None:
            raise InputError("this pickle has no training rows: pass a table as `background`")
        return self.subsets["train"].inputs, self.subsets["train"].weights

    def find_background(self) -> np.ndarray | None:
        """Return `background`, or None if the run lacks the rows, the model or its activation."""
        with contextlib.suppress(McdistError):
            return self.background
        return None

    def _read_new_rows(
        self, data: Any, table_options: TableOptions, on_message: MessageCallback
    ) -> PredictionRows:
        reader = self._cost_reader if self.predictor.needs_cost_values else self._input_reader
        return reader.read_rows(data, table_options, on_message)

    @functools.cached_property
    def _input_reader(self) -> RowReader:
        return RowReader(replace(self.encoding, cost_column_names=()))

    @functools.cached_property
    def _cost_reader(self) -> RowReader:
        return RowReader(self.encoding)

    def evaluate(
        self,
        data: Any,
        y: Any = None,
        *,
        cost: Any = None,
        groups: Any = None,
        on_message: MessageCallback = emit_warning,
        **options: Any,
    ) -> SummaryJson:
        """Return the cost on `data`, under the key "cost", and standard metrics, with intervals.

        `cost` defaults to the training cost. `options` are its options and the table options.
        `groups` holds one label per row, in place of the run's group column.
        """
        table_options = TableOptions(**pop_fields(options, TableOptions))
        loss_spec, encoding = resolve_evaluation_loss(self.architecture, cost, options)
        examples = encoding.read_examples(data, y, None, table_options, on_message, groups)
        return evaluate_model(self.predictor, self.architecture, loss_spec, examples)

    def importance(
        self,
        data: Any = None,
        y: Any = None,
        *,
        on_message: MessageCallback = emit_warning,
        **table_options: Any,
    ) -> dict[str, np.ndarray]:
        """Return the columns of `mcdist importance`, on `data` or else on the run's rows."""
        model, encoding = self.predictor, self.encoding
        if data is None:
            subset = next(subset for subset in reversed(SUBSET_NAMES) if subset in self.subsets)
            examples = self.subsets[subset]
            caveat = ", so overfitting may count" if subset == "train" else ""
            on_message(f"On the {len(examples):,} {subset} rows{caveat}")
        else:
            options = TableOptions(**table_options)
            examples = encoding.read_examples(data, y, options=options, on_message=on_message)
        names, ordered = [column.name for column in encoding.columns], self.architecture.ordered
        return compute_importance(model, examples, names, encoding.feature_slices, ordered)

    @property
    def weight_names(self) -> list[str]:
        if isinstance(self.model_spec, FunctionSpec):
            return list(self.model_spec.names)
        return self.model_spec.get_weight_names(self.predictor.network)

    def weights(self) -> dict[str, np.ndarray]:
        """Return the columns of `mcdist weights`, in a form that `pandas.DataFrame` accepts."""
        if not len(self.checkpoint.arrays["weights"].values):
            self._raise_no_model()
        table = build_weight_table(self.checkpoint, self.weight_names)
        if isinstance(self.model_spec, FunctionSpec) and isinstance(self.setup, FunctionSetup):
            best = self.setup.problem.to_parameters(table["estimate"])
            table = convert_to_parameter_units(table, self.setup.origin, self.setup.unit)
            table["estimate"] = best
        return table
