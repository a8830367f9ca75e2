"""Quantized models, which predict with the integer arithmetic of the exported C code."""
