"""Holds a built engine to ONNX Runtime's results on the original model."""
