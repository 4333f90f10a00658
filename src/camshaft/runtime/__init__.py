"""Runs an engine: on a GPU through the CUDA driver, or on the CPU through ONNX Runtime."""
