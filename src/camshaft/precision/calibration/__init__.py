"""Measures the ranges of a model's activations on sample data."""
