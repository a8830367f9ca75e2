"""Input columns: each type parses cells into one value per row, and fits transforms to those."""

import math
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, ClassVar, Self, TypeVar

import numpy as np

from mcdist.data.formatting import (
    MessageCallback,
    WarningNote,
    format_count,
    format_list,
    quote_value,
)
from mcdist.data.io.cells import Label, make_key, parse_number
from mcdist.data.io.column import Column
from mcdist.data.limits import check_limit
from mcdist.data.options import ColumnKind
from mcdist.data.preprocessing.basis import MONOTONIC_GROUP
from mcdist.data.preprocessing.extrapolation import Range, find_range
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.is_missing import IsMissing, add_missing_indicator
from mcdist.data.preprocessing.label_variants import report_merged_variants
from mcdist.data.preprocessing.lookup import LevelCounts, LevelEffects, convert_to_codes
from mcdist.data.preprocessing.number_fitting import ScalingOptions, fit_number_transforms
from mcdist.data.preprocessing.one_hot import NO_INDEX, OneHot
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.standardize import Standardize
from mcdist.data.preprocessing.transform import Branch, Branches, Transforms, compose_transforms
from mcdist.kernel import exact_math
from mcdist.model.quantization.quantizer import Quantizer, get_category_level
from mcdist.serialization import stored

MAX_ONE_HOT_LEVELS = 32  # a column with more has level effects
_MIN_INDICATOR_FRACTION = 0.01  # of the rows, for such a column's level to keep its indicator
_BIN_COUNT = 32

_Transform = TypeVar("_Transform")


@dataclass(frozen=True)
class InputColumn(ABC):
    kind: ClassVar[ColumnKind]  # names the subclass in messages and exports
    reads_numbers: ClassVar[bool] = False  # whether number formats and units apply to its cells

    name: Annotated[str, "name"]
    position: Annotated[int, "position"]  # from 1, in the training table
    transforms: Annotated[Transforms, "transforms"] = ()
    # 1 for --increasing and -1 for --decreasing. If not 0, every feature is non-decreasing.
    monotonic_sign: Annotated[int, "monotonic_sign"] = field(default=0, kw_only=True)

    @abstractmethod
    def read_values(self, cells: Column, on_message: MessageCallback) -> np.ndarray:
        """Return the (rows,) float64 input of `transforms`, with NaN for a missing value."""

    @abstractmethod
    def fit_transforms(
        self, values: np.ndarray, scaling: ScalingOptions, regression_targets: np.ndarray | None
    ) -> Self:
        """Return the column fitted to (rows,) `values` and (rows, targets) targets alone."""

    def fit_extrapolation(self, values: np.ndarray, targets: np.ndarray, class_count: int) -> Self:
        """Return the fitted column with its features beyond `values` suited to the `targets`."""
        return self

    def find_range(self, values: np.ndarray) -> Range:
        """Return the range of `values` beyond which a prediction is extrapolated."""
        return ()

    def list_adjusting_factors(self, values: np.ndarray, has_effects: bool) -> list[np.ndarray]:
        """Return the (rows,) codes for which level effects are adjusted: bins of `values`.

        `has_effects` tells whether the column has level effects of its own.
        """
        present = np.sort(values[~np.isnan(values)])
        if not len(present):
            return []
        edges = np.unique(present[np.arange(_BIN_COUNT) * len(present) // _BIN_COUNT])
        return [np.where(np.isnan(values), 0, np.searchsorted(edges, values, "right"))]

    def compute_features(self, values: np.ndarray, on_message: MessageCallback) -> list[np.ndarray]:
        """Return a (rows,) array for each of `feature_names`."""

        def emit_warning(message: str) -> None:
            on_message(WarningNote(f"{quote_value(self.name)} {message}"))

        return compose_transforms(
            self.transforms, values, lambda transform, inputs: transform.apply(inputs, emit_warning)
        )

    @cached_property
    def feature_names(self) -> list[str]:
        return compose_transforms(
            self.transforms,
            self.name,
            lambda transform, name: [name + suffix for suffix in transform.suffixes],
            lambda branch, name: name + branch.suffix,
        )

    @property
    def prior_groups(self) -> list[int]:
        """The prior group of each feature."""
        return compose_transforms(
            self.transforms,
            0,
            lambda transform, group: [group] * len(transform.suffixes),
            lambda branch, group: branch.prior_group or group,
        )

    @property
    def feature_signs(self) -> list[int]:
        """For each feature `monotonic_sign`, or 0 for the indicator of a missing value."""
        return compose_transforms(
            self.transforms,
            self.monotonic_sign,
            lambda step, sign: [0 if isinstance(step, IsMissing) else sign] * len(step.suffixes),
        )

    @property
    def has_missing_indicator(self) -> bool:
        return any(
            compose_transforms(
                self.transforms,
                False,
                lambda step, found: [found or isinstance(step, IsMissing)] * len(step.suffixes),
            )
        )

    def find_transform(self, cls: type[_Transform]) -> _Transform | None:
        """Return the first transform of type `cls` outside any branch, or in a leading one."""
        transforms = self.transforms
        if transforms and isinstance(transforms[0], Branches):
            transforms = transforms[0].branches[0].transforms
        return next((each for each in transforms if isinstance(each, cls)), None)

    @property
    def categories(self) -> tuple[Label, ...]:
        return ()

    @property
    def mean(self) -> float:
        return (self.find_transform(Standardize) or Standardize()).mean

    @property
    def scale(self) -> float:
        return (self.find_transform(Standardize) or Standardize()).scale

    @property
    def fill(self) -> float:
        return (self.find_transform(Impute) or Impute(0.0)).fill

    @property
    def quantizer(self) -> Quantizer | None:
        quantize = self.find_transform(Quantize)
        return quantize.quantizer if quantize else None


@stored("column.number")
@dataclass(frozen=True)
class NumberColumn(InputColumn):
    kind: ClassVar[ColumnKind] = "number"
    reads_numbers = True

    @property
    def reads_booleans(self) -> bool:
        """Booleans parse as 0 and 1, which suits only a column that was trained on those."""
        return 0 <= self.fill <= 1

    def read_values(self, cells: Column, on_message: MessageCallback) -> np.ndarray:
        values = cells.to_numbers()
        if not self.reads_booleans and cells.is_non_numeric.any():
            problem = "is not a number, and training had others than 0 and 1"
            raise cells.make_error(cells.is_non_numeric, problem)
        return values

    def fit_transforms(
        self, values: np.ndarray, scaling: ScalingOptions, regression_targets: np.ndarray | None
    ) -> Self:
        transforms = fit_number_transforms(
            values, scaling, regression_targets, bool(self.monotonic_sign)
        )
        level = get_category_level(scaling.input_bits or 1)
        return replace(self, transforms=add_missing_indicator(transforms, values, level))

    def find_range(self, values: np.ndarray) -> Range:
        return find_range(values)


@stored("column.category")
@dataclass(frozen=True)
class CategoryColumn(InputColumn):
    """Its value is an index into `categories`. An unseen category has the next index."""

    kind = "category"

    categories: Annotated[tuple[Label, ...], "categories"] = ()
    exact: Annotated[bool, "exact"] = False  # whether case and punctuation distinguish labels
    # Other variants of the labels in the training rows, which exports must match too.
    variants: Annotated[tuple[str, ...], "variants"] = ()

    def read_values(self, cells: Column, on_message: MessageCallback) -> np.ndarray:
        cells = _convert_to_labels(cells, self.exact)
        report_merged_variants(cells, self.categories, on_message)
        labels = cells.labels
        indexes = labels.match_rows(self.categories)
        if len(codes := labels.codes[(indexes < 0) & (labels.codes >= 0)]):
            unseen = format_list([quote_value(labels.values[code]) for code in np.unique(codes)], 5)
            message = (
                f"{quote_value(self.name)} has values that training did not see, "
                f"which count as no category in {format_count(len(codes), 'row')}: {unseen}"
            )
            on_message(WarningNote(message))
        return np.where(
            labels.codes < 0, np.nan, np.where(indexes < 0, len(self.categories), indexes)
        )

    def list_adjusting_factors(self, values: np.ndarray, has_effects: bool) -> list[np.ndarray]:
        return [] if has_effects else [convert_to_codes(values, len(self.categories))]

    def fit_transforms(
        self, values: np.ndarray, scaling: ScalingOptions, regression_targets: np.ndarray | None
    ) -> Self:
        level_count = len(self.categories)
        counts = np.bincount(convert_to_codes(values, level_count), minlength=level_count)[
            :level_count
        ]
        if level_count > MAX_ONE_HOT_LEVELS:
            transforms: Transforms = (Branches(self._create_level_branches(counts, scaling)),)
        else:
            indexes = tuple(index if count else NO_INDEX for index, count in enumerate(counts))
            level = get_category_level(scaling.input_bits or 1)
            transforms = (OneHot(indexes, self.categories, level),)
        if scaling.expand_features:
            transforms = add_missing_indicator(transforms, values)
        return replace(self, transforms=transforms)

    def _create_level_branches(
        self, counts: np.ndarray, scaling: ScalingOptions
    ) -> tuple[Branch, ...]:
        """Return the effects, and for a model that can afford them the counts and indicators."""
        effects: Transforms = (LevelEffects.create_unfitted(len(counts)),)
        if scaling.input_bits:  # `fit_effect_quantizers` replaces the range
            effects += (Quantize(Quantizer.from_range(-1024, 1023, scaling.input_bits, 3)),)
        branches = [Branch(effects, "~effect", MONOTONIC_GROUP)]
        if not scaling.expand_features:
            return tuple(branches)
        logs = np.rint(exact_math.log(1.0 + counts) * 1e9) / 1e9
        branches.append(Branch((LevelCounts((tuple(logs.tolist()),)),), "~count", MONOTONIC_GROUP))
        frequent = np.flatnonzero(
            counts >= _MIN_INDICATOR_FRACTION * max(counts.sum(), 500)
        ).tolist()
        if frequent:
            labels = tuple(self.categories[index] for index in frequent)
            branches.append(Branch((OneHot(tuple(frequent), labels),)))
        return tuple(branches)


def create_input_column(cells: Column, kind: ColumnKind, train: np.ndarray) -> InputColumn:
    """Return an unfitted column of type `kind`, with the categories of the row indexes `train`."""
    if kind == "number":
        cells.to_numbers(", or leave the column out with --ignore", ", or give --categorical")
        return NumberColumn(cells.name, cells.position)
    cells = _convert_to_labels(cells, cells.keeps_variants)
    cells = cells.take_rows(train)
    categories = sort_labels(_list_categories(cells))
    variants = tuple(sorted(cells.labels.variants.keys() - set(map(str, categories))))
    transforms = (OneHot.from_labels(categories[:MAX_ONE_HOT_LEVELS]),)
    return CategoryColumn(
        cells.name, cells.position, transforms, categories, cells.keeps_variants, variants
    )


def _convert_to_labels(cells: Column, exact: bool) -> Column:
    """Return `cells` set up to match labels. Numbers are compared as text only if `exact`."""
    if exact == cells.keeps_variants and (exact or not cells.read_text):
        return cells  # which keeps its cached labels
    return replace(cells, keeps_variants=exact, read_text=cells.read_text if exact else None)


def _list_categories(cells: Column) -> list[Label]:
    prefix = f"column {quote_value(cells.name)} has at least"
    check_limit(prefix, len(cells.labels.values), "categories", "leave it out with --ignore")
    return cells.labels.values


def sort_labels(labels: list[Label]) -> tuple[Label, ...]:
    """Sort numbers by value, then text with `a2` before `a10`. The text "2" becomes 2."""

    def normalize_label(label: Label) -> Label:
        if isinstance(label, str):
            if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label):
                return int(label)
            if (value := parse_number(label, ".")) is not None and str(value) == label:
                label = value
        return str(label) if isinstance(label, float) and math.isinf(label) else label

    def make_sort_key(label: Label) -> tuple[float, str, str]:
        value = parse_number(make_key(label), ".")
        padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), make_key(label))
        return math.inf if value is None else value, padded, str(label)

    return tuple(sorted(map(normalize_label, labels), key=make_sort_key))
