"""The driver loop, its worker pools, and the run store."""
