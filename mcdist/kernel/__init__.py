"""Compiled code: SIMD arithmetic, random numbers, forward passes and incremental losses."""
