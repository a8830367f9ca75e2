"""scikit-learn estimators on `mcdist.train`. docs/scikit-learn.md lists their parameters."""

import copy
import itertools
import logging
import numbers
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, Self

import cloudpickle
import numpy as np

from mcdist.api import Run, train
from mcdist.data.formatting import emit_warning, format_list
from mcdist.data.io.alignment import check_index_order
from mcdist.data.io.cells import MISSING_MARKERS, Label, make_key, normalize_cell
from mcdist.data.io.conversion import convert_to_pandas
from mcdist.data.io.records import extract_columns, list_records
from mcdist.data.preprocessing.features import sort_labels
from mcdist.errors import InputError, RunExistsError, RunLockedError, import_extra
from mcdist.model.costs import get_cost_definition
from mcdist.model.tree import parse_tree
from mcdist.runs.pickling import check_format, convert_client_to_options, dump_client
from mcdist.runs.schema import FORMAT
from mcdist.runtime.cluster_config import count_default_workers

import_extra("sklearn", "sklearn")
# ruff: noqa: E402

from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_consistent_length, check_is_fitted, validate_data

logger = logging.getLogger("mcdist")

_PUBLIC_ATTRIBUTES = ("run_", "classes_", "n_features_in_", "feature_names_in_")
# The key of each private fitted attribute in a pickle. The keys must not change.
_PICKLE_KEYS = {"_class_indices": "class_indices", "_target_shape": "target_shape"}


@dataclass(eq=False, repr=False)
class _MonteCarloEstimator(BaseEstimator):
    hidden_layer_sizes: Any = None
    activation: Any = None
    _: KW_ONLY
    cost: Any = None
    method: str | None = None
    bounds: Any = None
    chains: int | None = None
    vote: int | None = None
    sweeps: int | None = None
    bits: int | None = None
    input_bits: int | None = None
    max_bytes: int | None = None
    time: Any = None
    validation: float | None = None
    ordered: bool = False
    start: Any = None
    polish: bool = False
    samples: Any = None
    epsilon: Any = None
    keep: int | None = None
    max_rounds: int | None = None
    scale: bool = True
    categorical: Any = None
    increasing: Any = None
    decreasing: Any = None
    missing: Any = None
    not_missing: Any = None
    date_order: str | None = None
    spellings: str | None = None
    row_weight_type: str | None = None
    cost_column: Any = None
    cv: int | None = None
    gap: int | None = None
    shuffles: int | None = None
    random_state: Any = 0
    n_jobs: int | None = None
    client: Any = None
    run: Any = None
    continues: bool = False
    save_samples: bool = False
    verbose: bool = False

    def _validate_inputs(self, X: Any, reset: bool) -> Any:
        """Return `X`, checked. A data frame keeps its names, dtypes and missing values."""
        if not reset:
            if hasattr(self, "feature_names_in_") and (records := list_records(X)):
                return records  # the run matches their keys; a data frame would take far longer
            check_is_fitted(self)
        X = _convert_records(X) if list_records(X) else convert_to_pandas(X)
        is_frame = hasattr(X, "iloc") and X.ndim == 2 and X.size > 0
        checks = {"dtype": None, "ensure_all_finite": False, "skip_check_array": is_frame}
        X = validate_data(self, X, reset=reset, **checks)
        if not is_frame and X.dtype == object and not any(isinstance(cell, str) for cell in X.flat):
            return X.astype(float)
        return X

    def _validate_fit_data(self, X: Any, y: Any, weights: Any, dtype: Any) -> tuple[Any, Any, Any]:
        """Return `X`, `y` as an array of `dtype`, and the row `weights`, checked for alignment."""
        if y is None:
            raise ValueError("fit requires y to be passed, but the target y is None")
        y, weights = _convert_targets(X, y, weights)
        X = self._validate_inputs(X, True)
        y = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        check_consistent_length(X, y)
        return X, y, weights

    @contextmanager
    def _reset_on_failure(self) -> Iterator[None]:
        """Remove the fitted attributes on an error, so that two fits are never mixed."""
        try:
            yield
        except BaseException:
            for name in (*_PUBLIC_ATTRIBUTES, *_PICKLE_KEYS):
                self.__dict__.pop(name, None)
            raise

    def _train_run(self, X: Any, y: np.ndarray, **overrides: Any) -> Self:
        """Pass every parameter to `train`, which rejects a name that it does not know."""
        options = {field.name: getattr(self, field.name) for field in fields(self)}
        options["hidden"] = options.pop("hidden_layer_sizes")
        options["start"] = getattr(self.start, "run_", self.start)
        for name in ("categorical", "increasing", "decreasing"):
            options[name] = self._convert_columns(name, options[name])
        options["seed"] = _convert_to_seed(options.pop("random_state"))
        options["workers"] = _count_workers(options.pop("n_jobs"), self.client)
        options |= convert_client_to_options(self.client)
        self.run_ = _train_in_unused_directory(X, y, **options | overrides)
        if self.time is None and self.run_.typed_summary.status == "stopped":
            warnings.warn(self.run_.typed_summary.reason, ConvergenceWarning, stacklevel=3)
        return self

    def _convert_columns(self, parameter: str, value: Any) -> list[Any]:
        """Return the names, indices from 0 or mask in `value` as names and negative indices."""
        columns = np.array([] if value is None else value, object, ndmin=1)
        if all(isinstance(column, bool | np.bool_) for column in columns):
            columns = np.flatnonzero(columns)
        width = self.n_features_in_
        for column in columns:
            if not isinstance(column, str) and column not in range(width):
                raise InputError(f"{parameter}: X has no column {column}; indices start at 0")
        return [column if isinstance(column, str) else column - width for column in columns]

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each column's fraction of the mean absolute Shapley contributions; 0 if it is unused."""
        check_is_fitted(self)
        if self.run_.find_background() is None:
            raise AttributeError("feature_importances_ needs background rows: fit again")
        importances = np.zeros(self.n_features_in_)
        indices = [column.position - 1 for column in self.run_.encoding.columns]
        importances[indices] = self.run_.explainer.importances
        return importances / (importances.sum() or 1)

    def _explain_rows(self, X: Any, background: Any, **options: Any) -> dict[str, np.ndarray]:
        X = self._validate_inputs(X, False)
        background = None if background is None else self._validate_inputs(background, False)
        return self.run_.explain(X, background=background, **options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.non_deterministic = self.time is not None
        return tags

    def __sklearn_clone__(self) -> Self:
        """A client cannot be copied and a start must stay fitted, so clones share them."""
        shared = {"client": self.client, "start": self.start}
        template = copy.copy(self)
        template.__dict__.update(dict.fromkeys(shared))
        return BaseEstimator.__sklearn_clone__(template).set_params(**shared)

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        duplicate.__dict__.update(vars(self))
        return duplicate

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """Copy what a pickle holds, and share the client."""
        duplicate = memo[id(self)] = object.__new__(type(self))
        duplicate.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        duplicate.client = self.client
        return duplicate

    def __getstate__(self) -> dict[str, Any]:
        attributes = super().__getstate__() | {"client": dump_client(self.client)}
        attributes = {_PICKLE_KEYS.get(name, name): value for name, value in attributes.items()}
        if callable(self.cost) or callable(self.activation) or self.start is not None:
            # pickle rejects lambdas and closures.
            return {"format": FORMAT, "by_value": cloudpickle.dumps(attributes)}
        return {"format": FORMAT, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "format" not in state:
            from mcdist.runs.legacy_pickles import migrate_estimator_state

            state = migrate_estimator_state(state)
        check_format(state["format"])
        attributes = state.get("attributes") or cloudpickle.loads(state["by_value"])
        names = {key: name for name, key in _PICKLE_KEYS.items()}
        super().__setstate__({names.get(key, key): value for key, value in attributes.items()})


def _convert_records(X: Any) -> Any:
    import pandas as pd

    return pd.DataFrame(extract_columns(list_records(X) or []))


def _convert_to_seed(random_state: Any) -> Any:
    if isinstance(random_state, numbers.Integral):
        return random_state
    return check_random_state(random_state).randint(2**31 - 1)


def _count_workers(n_jobs: Any, client: Any) -> int | None:
    count: Any = 1 if n_jobs is None else n_jobs
    if not isinstance(count, numbers.Integral) or count == 0:
        raise InputError(f"n_jobs must be None or a nonzero integer, not {n_jobs!r}")
    if client is not None:
        return None
    return int(count) if int(count) > 0 else max(1, count_default_workers() + 1 + int(count))


def _convert_targets(X: Any, y: Any, sample_weight: Any) -> tuple[Any, np.ndarray | None]:
    """Return `y` and `sample_weight` in types that scikit-learn takes, if they align with `X`."""
    check_index_order(X=X, y=y, sample_weight=sample_weight)
    if sample_weight is not None:
        sample_weight = np.asarray(convert_to_pandas(sample_weight))
    return convert_to_pandas(y), sample_weight


def _train_in_unused_directory(X: Any, y: np.ndarray, run: Any, **options: Any) -> Run:
    """Train in the first of `run`, `run`-2, … that holds no run, since clones share `run`."""
    if run is None or options["continues"]:
        return train(X, y, run=run, **options)
    location = stem = os.fspath(run).rstrip("/")
    for suffix in itertools.count(2):
        try:  # a check beforehand would race with clones that fit concurrently
            trained = train(X, y, run=location, **options)
            break
        except (RunExistsError, RunLockedError):
            location = f"{stem}-{suffix}"
    if location != stem:
        logger.warning("%s holds another fit, so this one is in %s", stem, location)
    return trained


@dataclass(eq=False, repr=False, kw_only=True)
class MonteCarloClassifier(ClassifierMixin, _MonteCarloEstimator):
    """A network, an ensemble of networks or a cascade of either, trained without gradients.

    >>> inputs, labels = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]
    >>> MonteCarloClassifier(4, "step").fit(inputs, labels).predict(inputs).tolist()
    ['same', 'other', 'other', 'same']
    """

    cascade: Any = None
    positive: Any = None
    beta: float | None = None
    matrix: Any = None
    precision: float | None = None
    top: float | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on `X` and `y`. Rows with equal `groups` stay on one side of every split."""
        with self._reset_on_failure():
            check_index_order(X=X, y=y, groups=groups)
            X, y, sample_weight = self._validate_fit_data(X, y, sample_weight, None)
            y = column_or_1d(y, warn=True)
            check_classification_targets(y)
            self.classes_, codes = np.unique(y, return_inverse=True)
            labels = _LabelMap(self.classes_.tolist())
            options = {
                "sample_weight": sample_weight,
                "groups": groups,
                "positive": None if self.positive is None else labels.convert_label(self.positive),
                "cascade": labels.convert_cascade(self.cascade),
            }
            if self.matrix is not None:
                trained = codes if sample_weight is None else codes[np.flatnonzero(sample_weight)]
                options["matrix"] = labels.convert_matrix(self.matrix, np.unique(trained))
            if hasattr(self.start, "coefs_"):
                options["start"] = labels.convert_mlp(self.start)
            self._train_run(X, labels.column[codes], task="classify", **options)
            self._class_indices = labels.find_indices(self.run_.encoding.classes)
            return self

    def predict(self, X: Any) -> np.ndarray:
        X = self._validate_inputs(X, False)
        return self.classes_[self._class_indices[self.run_.predict_class_indices(X)]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities for `X`, shape (rows, classes), in the order of `classes_`."""
        X = self._validate_inputs(X, False)
        run_probabilities = self.run_.predict_proba(X)
        if np.array_equal(self._class_indices, np.arange(len(self.classes_))):
            return run_probabilities
        probabilities = np.zeros((len(X), len(self.classes_)))
        probabilities[:, self._class_indices] = run_probabilities
        return probabilities

    def explain(
        self, X: Any, label: Any = None, background: Any = None, precise: bool = False
    ) -> dict[str, np.ndarray]:
        """Return `Run.explain` for `X`. `label` is one of `classes_`."""
        check_is_fitted(self)
        if label is not None:
            label = _LabelMap(self.classes_.tolist()).convert_label(label)
        return self._explain_rows(X, background, label=label, precise=precise)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on `X` and `y`."""
        return super().score(X, *_convert_targets(X, y, sample_weight))


@dataclass(eq=False, repr=False, kw_only=True)
class MonteCarloRegressor(RegressorMixin, _MonteCarloEstimator):
    """A network or an ensemble of networks, for one or more targets, trained without gradients.

    >>> line = MonteCarloRegressor(()).fit([[0], [1], [2], [3]], [1, 3, 5, 7])
    >>> line.predict([[4]]).round().tolist()
    [9.0]
    """

    quantile: float | None = None
    link: str | None = None
    tweedie_power: float | None = None
    exposure: Any = None
    transaction_cost: float | None = None
    periods: float | None = None
    horizon: int | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Train on `X` and `y`. Rows with equal `groups` stay on one side of every split."""
        with self._reset_on_failure():
            check_index_order(X=X, y=y, groups=groups)
            X, y, sample_weight = self._validate_fit_data(X, y, sample_weight, float)
            self._target_shape = y.shape[1:]
            exposure = next(iter(self._convert_columns("exposure", self.exposure)), None)
            options = {"sample_weight": sample_weight, "groups": groups, "exposure": exposure}
            return self._train_run(X, y, task="regress", **options)

    def predict(self, X: Any, return_std: bool = False, interval: float | None = None) -> Any:
        """Return the predictions for `X`, or a tuple that starts with them.

        `return_std` appends the standard deviation across the ensemble's members. `interval`
        appends the lower and upper bounds that contain a new target with that probability.
        """
        X = self._validate_inputs(X, False)
        if return_std and self.run_.typed_summary.ensemble_size == 1:
            raise InputError("return_std needs a vote (ensemble size) of 2 or more, not 1")
        options: dict[str, Any] = {"spread": return_std, "interval": interval}
        options = options if return_std or interval is not None else {}
        columns = list(self.run_.predictions(X, **options).values())
        tables = np.array(columns).reshape(-1, len(self.run_.encoding.target_names), len(X))
        results = tuple(table.T.reshape(len(X), *self._target_shape) for table in tables)
        return results if len(results) > 1 else results[0]

    def explain(
        self, X: Any, target: int = 0, background: Any = None, precise: bool = False
    ) -> dict[str, np.ndarray]:
        """Return `Run.explain` for `X`. `target` is the index of a column of `y`."""
        check_is_fitted(self)
        names = self.run_.encoding.target_names
        if target not in range(len(names)):
            raise InputError(f"target must be an index from 0 to {len(names) - 1}, not {target!r}")
        return self._explain_rows(X, background, target=names[int(target)], precise=precise)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R², or the cost's first metric if the predictions do not estimate `y`."""
        check_is_fitted(self)
        y, sample_weight = _convert_targets(X, y, sample_weight)
        model = self.run_.predictor
        if not (compute_metrics := get_cost_definition(model.loss_spec.cost).compute_metrics):
            return super().score(X, y, sample_weight)
        examples = replace(self.run_.encoding, group=None).read_examples(
            self._validate_inputs(X, False), np.asarray(y), sample_weight, on_message=emit_warning
        )
        predictions = model.predict_values(model.compute_scores(examples.inputs))
        return float(next(iter(compute_metrics(model.loss_spec, predictions, examples).values())))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


class _LabelMap:
    """Maps each of `classes_` to the run's label for it.

    That is the label itself, so the run equals the command line's and its exports are readable.
    If reading a table would merge two labels or treat one as missing, it is the class index.
    """

    def __init__(self, classes: list[Any]) -> None:
        self.classes = classes
        keys = {make_key(label) for label in classes} - MISSING_MARKERS
        self.is_identity = len(keys) == len(classes)
        names = [normalize_cell(sort_labels([normalize_cell(label)])[0]) for label in classes]
        self.names: list[Label] = names if self.is_identity else list(range(len(classes)))
        self.column = np.array(self.names, object)

    def convert_label(self, label: Any) -> Label:
        if label not in self.classes:
            raise InputError(f"{label!r} is none of the classes in y: {format_list(self.classes)}")
        return self.names[self.classes.index(label)]

    def find_indices(self, names: Any) -> np.ndarray:
        """Return the index in `classes_` of each of the run's labels `names`."""
        indices = {make_key(name): index for index, name in enumerate(self.names)}
        return np.array([indices[make_key(name)] for name in names])

    def convert_cascade(self, cascade: Any) -> Any:
        """Return `cascade`, nested pairs of labels or their text, as text with the run's labels."""

        def format_tree(branch: Any, get_name: Any) -> str:
            if isinstance(branch, tuple | list):
                return f"({','.join(format_tree(side, get_name) for side in branch)})"
            return '"' + str(get_name(branch)).replace('"', '""') + '"'

        if cascade in (None, "balanced", "chain"):
            return cascade
        if isinstance(cascade, str):
            return format_tree(parse_tree(cascade, self.classes), self.names.__getitem__)
        return format_tree(cascade, self.convert_label)

    def convert_matrix(self, matrix: Any, trained: np.ndarray) -> Any:
        """Return `matrix` for the class indices `trained`, in the run's class order.

        `matrix` is a path, a DataFrame with labels, or an array in the order of `classes_`.
        """
        if isinstance(matrix, str | os.PathLike) and self.is_identity:
            return matrix
        if hasattr(matrix, "loc"):
            matrix = matrix.loc[self.classes, self.classes]
        costs = np.array(matrix, object)
        if costs.shape != (len(self.classes),) * 2:
            raise InputError(
                f"matrix must have a row and a column for each of {format_list(self.classes)}"
            )
        order = self.find_indices(sort_labels(self.column[trained].tolist()))
        return costs[np.ix_(order, order)]

    def convert_mlp(self, mlp: Any) -> Any:
        """Return a copy of the fitted `mlp` with the run's labels."""
        converted = copy.copy(getattr(mlp, "estimator", mlp))  # unwraps a FrozenEstimator
        labels = np.asarray(getattr(mlp, "classes_", ())).tolist()
        converted.classes_ = np.array([self.convert_label(label) for label in labels], object)
        return converted
