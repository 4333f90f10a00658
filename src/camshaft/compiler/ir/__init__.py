"""Tensors as graphs of primitives: how they are built, and what they mean."""
