"""Chooses and fits the transforms of a numeric column."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from mcdist.data.preprocessing import basis
from mcdist.data.preprocessing.impute import Impute
from mcdist.data.preprocessing.moments import compute_mean_and_scale
from mcdist.data.preprocessing.outlier_bounds import OutlierBounds
from mcdist.data.preprocessing.outlier_detection import MAX_FLOAT
from mcdist.data.preprocessing.outlier_features import find_outlier_thresholds, fit_outlier_branches
from mcdist.data.preprocessing.piecewise_linear import PiecewiseLinear
from mcdist.data.preprocessing.quantize import Quantize
from mcdist.data.preprocessing.standardize import Standardize
from mcdist.data.preprocessing.transform import Branches, Transforms
from mcdist.model.quantization.ranges import fit_quantizers


@dataclass(frozen=True)
class ScalingOptions:
    """How numbers are fitted. `ColumnOptions` documents each field."""

    scale: Annotated[bool, "scale"] = True
    expand_features: Annotated[bool, "shaped"] = False
    robust_target: Annotated[bool, "robust_target"] = False
    input_bits: Annotated[int, "input_bits"] = 0
    # These two are set by the encoding, from the rows that it is fitted to.
    ordered: Annotated[bool, "ordered"] = False
    cosine_count: Annotated[int, "cosine_count"] = basis.MIN_COSINES


def fit_number_transforms(
    values: np.ndarray,
    scaling: ScalingOptions,
    regression_targets: np.ndarray | None,
    is_monotonic: bool = False,
) -> Transforms:
    """Return the transforms for the training `values`, in which NaN is a missing value.

    With `is_monotonic`, every feature is non-decreasing over all numbers.
    """
    if not (is_present := ~np.isnan(values)).all():
        values = values[is_present]
        regression_targets = None if regression_targets is None else regression_targets[is_present]
    thresholds = find_outlier_thresholds(values)
    low, high = thresholds or (-MAX_FLOAT, MAX_FLOAT)
    is_outlier = (values < low) | (values > high)
    inliers, outliers = values[~is_outlier], values[is_outlier]
    mean, std = compute_mean_and_scale(inliers)
    if bits := scaling.input_bits:
        quantizer = fit_quantizers(inliers, outliers, bits, regression_targets is not None)
        return Impute(mean), Quantize(quantizer)

    is_flag = scaling.expand_features and ((inliers == 0) | (inliers == 1)).all()
    standardize = Standardize(mean, 1.0 if is_flag else std) if scaling.scale else Standardize()
    is_expanded = scaling.expand_features and len(inliers)
    standardized = standardize.compute_unclipped(inliers)
    curves: tuple[PiecewiseLinear, ...] = ()
    if is_expanded and is_monotonic:
        curves = basis.fit_monotonic_basis(standardized)
    elif is_expanded:
        origin = float(standardize.compute_unclipped(np.zeros(1))[0])
        curves = basis.fit_basis(standardized, scaling.cosine_count, origin)
    branches = basis.create_branches(curves, is_monotonic)
    transforms: Transforms = (Impute(mean),)
    if thresholds:
        # A side with outliers has features for them, so only a side without any needs a bound.
        bounds = (
            -MAX_FLOAT if values.min() < low else low,
            MAX_FLOAT if values.max() > high else high,
        )
        replacements = bounds if is_monotonic else (float(inliers.min()), float(inliers.max()))
        transforms += (
            OutlierBounds(*bounds, *replacements, thresholds if len(outliers) else None),
        )
        if len(outliers):
            branches = fit_outlier_branches(
                values,
                thresholds,
                curves,
                standardize,
                regression_targets,
                scaling.robust_target,
                is_monotonic,
            )
    return (*transforms, standardize, *([Branches(branches)] if branches else []))
