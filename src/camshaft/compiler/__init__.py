"""Portable ONNX in, a plan of generated kernels out."""
