"""Metrics, baselines, calibration and resampling estimates of uncertainty."""
