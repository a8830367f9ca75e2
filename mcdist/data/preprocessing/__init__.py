"""Converts a table's columns to a network's features and targets."""
