"""Readers that convert files, DataFrames and arrays to columns."""
