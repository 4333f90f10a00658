"""Writes a kernel as Triton source and compiles it."""
