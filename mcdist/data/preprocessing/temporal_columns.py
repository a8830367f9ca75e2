"""Input columns of dates, times of day and durations. Each one's value is in seconds."""

from dataclasses import dataclass, replace
from typing import Annotated, ClassVar, Self

import numpy as np

from mcdist.data.formatting import MessageCallback, WarningNote, quote_value
from mcdist.data.io.column import Column
from mcdist.data.io.dates import DateReadings, find_zone_type, read_dates
from mcdist.data.io.durations import has_minutes_first, read_durations
from mcdist.data.options import ColumnKind
from mcdist.data.preprocessing.date_fitting import (
    fit_date_transforms,
    fit_trend_extension,
    list_calendar_factors,
)
from mcdist.data.preprocessing.features import InputColumn, NumberColumn
from mcdist.data.preprocessing.is_missing import add_missing_indicator
from mcdist.data.preprocessing.level_effects import convert_to_responses
from mcdist.data.preprocessing.number_fitting import ScalingOptions, fit_number_transforms
from mcdist.model.quantization.quantizer import get_category_level
from mcdist.serialization import stored

ORDER_NAMES = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_ADVICE = "correct it, or name it with --missing"


@stored("column.date")
@dataclass(frozen=True)
class DateColumn(InputColumn):
    """Its value is seconds since 1970 in UTC. It has no range, since later dates are expected."""

    kind = "date"

    # One of DATE_ORDERS, or None if neither the training rows nor --date-order gave one.
    order: Annotated[str | None, "order"] = None
    zone_type: Annotated[str, "zone"] = "none"  # see `find_zone_type`

    @classmethod
    def from_cells(cls, cells: Column) -> Self:
        orders = [cells.date_order] if cells.date_order else read_dates(cells).list_best_orders()
        order = orders[0] if len(orders) == 1 else None
        return cls(cells.name, cells.position, (), order, find_zone_type(cells))

    def read_values(self, cells: Column, on_message: MessageCallback) -> np.ndarray:
        readings, name = read_dates(cells), quote_value(self.name)
        order = cells.date_order or self._choose_order(cells, readings, on_message)
        if (is_invalid := readings.find_invalid_rows(order)).any():
            is_other_order = ~np.isnan(readings.seconds[:, readings.codes[is_invalid.argmax()]])
            detail = f" with its {ORDER_NAMES[order]} (--date-order)" * bool(is_other_order.any())
            raise cells.make_error(is_invalid, f"is not a date{detail}: {_ADVICE}")
        seconds = readings.get_seconds(order)
        zone_types = {self.zone_type, find_zone_type(cells)}
        if zone_types == {"none", "offset"} and not np.isnan(seconds).all():
            where = "here" if self.zone_type == "offset" else "in training"
            on_message(WarningNote(f"The dates in {name} have no zone {where}, and count as UTC"))
        return seconds

    def _choose_order(
        self, cells: Column, readings: DateReadings, on_message: MessageCallback
    ) -> str:
        """Return the order of training, unless only another one reads all of `cells`."""
        best, *others = readings.list_best_orders()
        if self.order:
            has_invalid_rows = readings.find_invalid_rows(self.order).any()
            if not has_invalid_rows or readings.find_invalid_rows(best).any():
                return self.order
        for other in others:
            if (is_ambiguous := readings.find_differing_rows(best, other)).any():
                raise cells.make_error(
                    is_ambiguous,
                    f"is an ambiguous date, with its {ORDER_NAMES[best]} or its "
                    f"{ORDER_NAMES[other]}: give --date-order {best} or --date-order {other}",
                )
        if self.order and readings.find_differing_rows(best, self.order).any():
            message = (
                f"The dates in {quote_value(self.name)} can only be read {ORDER_NAMES[best]}, "
                f"but training had them {ORDER_NAMES[self.order]}"
            )
            on_message(WarningNote(message))
        return best

    def fit_transforms(
        self, values: np.ndarray, scaling: ScalingOptions, regression_targets: np.ndarray | None
    ) -> Self:
        if scaling.input_bits or self.monotonic_sign:
            transforms = fit_number_transforms(
                values, scaling, regression_targets, bool(self.monotonic_sign)
            )
        else:
            transforms = fit_date_transforms(values, scaling)
        level = get_category_level(scaling.input_bits or 1)
        return replace(self, transforms=add_missing_indicator(transforms, values, level))

    def fit_extrapolation(self, values: np.ndarray, targets: np.ndarray, class_count: int) -> Self:
        if self.monotonic_sign:
            return self
        responses = convert_to_responses(targets, class_count)
        return replace(self, transforms=fit_trend_extension(self.transforms, values, responses))

    def list_adjusting_factors(self, values: np.ndarray, has_effects: bool) -> list[np.ndarray]:
        """A day's effect leaves out the trend and the cycles, which later days have too."""
        return super().list_adjusting_factors(values, has_effects) + list_calendar_factors(values)


@stored("column.duration")
@dataclass(frozen=True)
class DurationColumn(NumberColumn):
    """Its value is a number of seconds, with the features of any number."""

    kind: ClassVar[ColumnKind] = "duration"
    reads_numbers = False

    minutes_first: Annotated[bool, "minutes_first"] = False  # whether 12:30 is 750 seconds

    @classmethod
    def from_cells(cls, cells: Column) -> Self:
        return cls(cells.name, cells.position, (), has_minutes_first(cells))

    def read_values(self, cells: Column, on_message: MessageCallback) -> np.ndarray:
        is_duration = self.kind == "duration"
        seconds, is_invalid = read_durations(cells, self.minutes_first, is_duration)
        if is_invalid.any():
            noun = "duration" if is_duration else "time of day"
            raise cells.make_error(is_invalid, f"is not a {noun}: {_ADVICE}")
        return seconds


@stored("column.time")
@dataclass(frozen=True)
class TimeColumn(DurationColumn):
    """Its value is seconds since midnight. A number is rejected, since 1430 may mean 14:30."""

    kind = "time"


TEMPORAL_COLUMNS: dict[str, type[DateColumn | DurationColumn]] = {
    cls.kind: cls for cls in (DateColumn, TimeColumn, DurationColumn)
}
