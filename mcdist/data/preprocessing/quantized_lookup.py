"""What a quantized model stores of its columns' transforms: quantizers, and tables of integers."""

from dataclasses import dataclass, replace

import numpy as np

from mcdist.data.formatting import MessageCallback, ignore_message
from mcdist.data.preprocessing.lookup import LevelEffects, Lookup, convert_to_codes
from mcdist.data.preprocessing.one_hot import OneHot
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.transform import Branches, Transform, Transforms, compose_transforms
from mcdist.model.quantization.packing import PackedInput
from mcdist.model.quantization.quantizer import Quantizer


@dataclass(frozen=True)
class QuantizedLookup(Transform):
    """A `Lookup` and the `Quantize` after it. It is derived from those, and never stored."""

    # One per output. The last entry is for a value that is no index of the others.
    tables: tuple[bytes, ...]

    @classmethod
    def from_transforms(cls, lookup: Lookup, quantize: Quantize) -> "QuantizedLookup":
        return cls(
            tuple(
                levels.astype(np.uint8).tobytes()
                for table in lookup.tables
                for levels in quantize.apply(np.append(table, 0.0), ignore_message)
            )
        )

    @property
    def suffixes(self) -> tuple[str, ...]:
        return tuple(str(index + 1) for index in range(len(self.tables)))

    def apply(self, values: np.ndarray, on_warning: MessageCallback) -> list[np.ndarray]:
        codes = convert_to_codes(values, len(self.tables[0]) - 1)
        return [np.frombuffer(table, np.uint8)[codes] for table in self.tables]


def fit_effect_quantizers(transforms: Transforms) -> Transforms:
    """Return `transforms` with the `Quantize` after each `LevelEffects` spanning its tables."""
    fitted: list[Transform | Branches] = []
    for step in transforms:
        if isinstance(step, Branches):
            branches = (
                replace(branch, transforms=fit_effect_quantizers(branch.transforms))
                for branch in step.branches
            )
            step = Branches(tuple(branches))
        elif isinstance(step, Quantize) and fitted and isinstance(fitted[-1], LevelEffects):
            quantizer = step.quantizer
            effects = quantizer.to_fixed_point(np.append(fitted[-1].tables, 0.0))  # 0 if unknown
            low, high = int(effects.min()), int(effects.max())
            step = Quantize(Quantizer.from_range(low, high, quantizer.bits, quantizer.decimals))
        fitted.append(step)
    return tuple(fitted)


def fuse_lookups(transforms: Transforms) -> Transforms:
    """Return equivalent transforms, with a `QuantizedLookup` wherever one applies."""
    fused: list[Transform | Branches] = []
    for step in transforms:
        if isinstance(step, Branches):
            branches = (replace(b, transforms=fuse_lookups(b.transforms)) for b in step.branches)
            fused.append(Branches(tuple(branches)))
        elif isinstance(step, Quantize) and fused and isinstance(fused[-1], Lookup):
            fused[-1] = QuantizedLookup.from_transforms(fused[-1], step)
        else:
            fused.append(step)
    return tuple(fused)


def list_packed_inputs(transforms: Transforms) -> list[PackedInput]:
    """Return the parameters of `transforms` that count in a model's bytes, in feature order."""
    packed: list[PackedInput] = []

    def collect_parameters(transform: Transform, _: str) -> tuple[str, ...]:
        if isinstance(transform, Quantize):
            packed.append(transform.quantizer)
        elif isinstance(transform, OneHot):
            packed.append(len(transform.indexes))
        elif isinstance(transform, QuantizedLookup):
            packed.extend(transform.tables)
        return transform.suffixes

    compose_transforms(fuse_lookups(transforms), "", collect_parameters)
    return packed
