"""ONNX in: loading a model and cleaning its graph."""
