"""Decides which tensors reach memory, in what layout, and which kernel computes each."""
