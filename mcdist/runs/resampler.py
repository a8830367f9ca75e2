"""The rows and setup of each fold and permutation. Preprocessing is refitted inside each."""

import functools
import zlib
from dataclasses import dataclass, replace

import numpy as np

from mcdist.data.grouping import count_groups
from mcdist.data.options import SplitOptions
from mcdist.data.preprocessing.baseline_inputs import fit_unquantized_encoding, undo_soft_clip
from mcdist.data.preprocessing.encoder import Encoding, RawRows
from mcdist.data.splitting import MIN_GROUPS_TO_VALIDATE, split_rows
from mcdist.data.value_sample import ValueSample
from mcdist.errors import InputError
from mcdist.evaluation.folds import Fold, make_forward_folds, make_stratified_folds
from mcdist.evaluation.permutation_test import permute_rows
from mcdist.methods.box import Box
from mcdist.methods.cascade import choose_tree
from mcdist.methods.method import Request
from mcdist.methods.monotonic import constrain_box
from mcdist.model.costs import LossSpec, get_cost_definition
from mcdist.model.examples import Examples, concatenate_examples
from mcdist.model.predictor import convert_to_predictions
from mcdist.model.tree import list_splits
from mcdist.runs.bounds import build_box
from mcdist.runs.schema import build_loss_spec
from mcdist.runs.setup import Architecture, NetworkSetup, ResamplingConfig

_DEFAULT_FOLD_COUNT = 4  # without --cv, permutations are scored on the first of these folds
_MAX_STORED_SCORES = 20_000_000  # per model, over all folds: rows times outputs


@dataclass(frozen=True)
class ResampledFit:
    setup: NetworkSetup
    held_out: Examples
    baseline_held_out: Examples  # the same rows, as in `NetworkSetup.get_baseline_examples`

    @functools.cached_property
    def input_checksum(self) -> int:
        return zlib.crc32(np.ascontiguousarray(self.setup.subsets["train"].inputs).data)


@dataclass(frozen=True)
class Resampler:
    """Resamples the training and validation rows of `setup`, never its test rows."""

    setup: NetworkSetup
    config: ResamplingConfig

    @property
    def loss_spec(self) -> LossSpec:
        return self.setup.architecture.loss_spec

    @property
    def fold_count(self) -> int:
        return self.config.fold_count or 1

    @property
    def fit_count(self) -> int:
        return self.fold_count * (1 + self.config.permutation_count)

    def validate_folds(self) -> None:
        """Raise InputError now if the fit of a fold would."""
        targets, is_cascade = self._examples.targets, bool(self.setup.architecture.splits)
        for fit_rows, _ in self._folds:
            if is_cascade and len(np.unique(targets[fit_rows])) < self.loss_spec.class_count:
                raise InputError("--cascade needs every class in each fold's training rows")

    def build_fit(self, index: int) -> ResampledFit:
        """Return fold `index % fold_count` of permutation `index // fold_count`."""
        (permutation, fold), examples = divmod(index, self.fold_count), self._examples
        sources = permute_rows(
            len(examples), permutation, self._seed, self._is_ordered, examples.groups
        )
        fit_rows, held_out_rows = self._folds[fold]
        train, validation = self._split_validation(fit_rows)
        train_examples = examples.take_rows(train)
        train_rows = RawRows.from_examples(self._values[sources[train]], train_examples)
        encoding = self.setup.architecture.encoding.fit_transforms(train_rows)

        def encode_rows(rows: np.ndarray, encoding: Encoding) -> Examples:
            inputs = encoding.encode_rows(self._values[sources[rows]])
            return replace(examples.take_rows(rows), inputs=inputs)

        subsets = {
            "train": replace(train_examples, inputs=encoding.encode_training_rows(train_rows))
        }
        if len(validation):
            subsets["validation"] = encode_rows(validation, encoding)
        held_out = baseline_held_out = encode_rows(held_out_rows, encoding)
        baseline_encoding, real_inputs = encoding, {}
        if encoding.scaling.input_bits and not permutation:  # permutations have no baselines
            baseline_encoding = fit_unquantized_encoding(encoding, train_rows)
            baseline_held_out = encode_rows(held_out_rows, baseline_encoding)
            train_inputs = baseline_encoding.encode_training_rows(train_rows)
            real_inputs["train"] = undo_soft_clip(baseline_encoding, train_inputs)
        architecture = self._build_architecture(encoding, subsets["train"])
        box, method = self._build_box(architecture, subsets["train"]), self.config.method
        return ResampledFit(
            NetworkSetup(method, box, architecture, subsets, real_inputs=real_inputs),
            held_out,
            replace(held_out, inputs=undo_soft_clip(baseline_encoding, baseline_held_out.inputs)),
        )

    def _split_validation(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split `rows` into training and validation rows, in the run's proportion."""
        fraction = len(self.setup.subsets.get("validation", ())) / len(self._examples)
        groups = self._examples.take_rows(rows).groups
        if groups is not None and count_groups(groups) < MIN_GROUPS_TO_VALIDATE:
            fraction = 0.0
        options = SplitOptions(fraction, ordered=self._is_ordered, seed=self._seed)
        train, validation, _ = split_rows(self._classes[rows], options, groups)
        return rows[train], rows[validation]

    def _build_architecture(self, encoding: Encoding, train: Examples) -> Architecture:
        original = self.setup.architecture
        sizes = (len(encoding.feature_names), *original.network.sizes[1:])
        network = replace(original.network, sizes=sizes)
        loss_spec = build_loss_spec(encoding, self.loss_spec.cost, self.loss_spec.options)
        architecture = replace(original, encoding=encoding, network=network, loss_spec=loss_spec)
        if not original.tree_shape:
            return architecture
        tree = choose_tree(train, loss_spec.class_count, original.tree_shape)
        return replace(architecture, splits=list_splits(tree))

    @functools.cached_property
    def held_out(self) -> Examples:
        """The held-out rows of all folds, in fold order and without inputs."""
        return self._examples.take_rows(np.concatenate([rows for _, rows in self._folds]))

    def sample_held_out_values(self) -> ValueSample:
        """Return a sample of the rows of `held_out`, before encoding."""
        rows = np.concatenate([rows for _, rows in self._folds])
        return ValueSample.from_columns(list(self._values.T), rows)

    def convert_to_run_units(self, loss_spec: LossSpec, cost_inputs: np.ndarray) -> np.ndarray:
        """Convert `cost_inputs` from a fold's target scaling, `loss_spec`, to the run's."""
        if not (loss_spec.class_count or get_cost_definition(loss_spec.cost).link):
            predictions = convert_to_predictions(loss_spec, cost_inputs)
            cost_inputs = self.loss_spec.standardize_targets(predictions)
        return cost_inputs.astype(np.float32)

    @property
    def _seed(self) -> int:
        return self.config.method.seed

    @property
    def _is_ordered(self) -> bool:
        return self.setup.architecture.ordered

    @functools.cached_property
    def _examples(self) -> Examples:
        """The resampled rows without their inputs, which each fit encodes from `_values`."""
        subsets = [rows for name, rows in self.setup.subsets.items() if name != "test"]
        return concatenate_examples([replace(rows, inputs=rows.inputs[:, :0]) for rows in subsets])

    @functools.cached_property
    def _values(self) -> np.ndarray:
        names = [name for name in self.setup.subsets if name != "test"]
        return np.concatenate([self.setup.values[name] for name in names])

    @property
    def _classes(self) -> np.ndarray:
        if self.loss_spec.class_count:
            return self._examples.targets[:, 0].astype(int)
        return np.zeros(len(self._examples), int)

    @functools.cached_property
    def _folds(self) -> list[Fold]:
        groups = self._examples.groups
        if self._is_ordered:
            # Without --cv the split is in halves, which has more power than a short final fold.
            folds = make_forward_folds(
                len(self._examples), self.fold_count, self.config.gap, groups
            )
        else:
            count = self.config.fold_count or _DEFAULT_FOLD_COUNT
            folds = make_stratified_folds(self._classes, count, self._seed, groups)[
                : self.fold_count
            ]
        max_rows = max(1, _MAX_STORED_SCORES // self.loss_spec.output_count // self.fold_count)
        return [(fit_rows, held_out_rows[:max_rows]) for fit_rows, held_out_rows in folds]

    def _build_box(self, architecture: Architecture, train: Examples) -> Box:
        """Return the run's bounds by weight name; a weight that it lacks gets the widest."""
        if self._has_default_box:
            return _build_default_box(architecture, train)
        box, names = self.setup.box, architecture.get_weight_names()
        if names == (run_names := self.setup.architecture.get_weight_names()):
            return box
        index_of = {name: index for index, name in enumerate(run_names)}
        indices = [index_of.get(name, -1) for name in names]
        low, high = np.append(box.low, box.low.min()), np.append(box.high, box.high.max())
        signs = architecture.encoding.monotonic_signs
        return constrain_box(Box(low[indices], high[indices]), architecture.network, signs)

    @functools.cached_property
    def _has_default_box(self) -> bool:
        box = self.setup.box
        default = _build_default_box(self.setup.architecture, self.setup.subsets["train"])
        return np.array_equal(box.low, default.low) and np.array_equal(box.high, default.high)


def _build_default_box(architecture: Architecture, train: Examples) -> Box:
    """Return the default bounds, which depend on `train` under --no-scale."""
    return build_box(Request({}, train=train), architecture, None)
