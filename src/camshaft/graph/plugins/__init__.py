"""TensorRT's plugin nodes, rewritten as standard ONNX so that every back end runs them."""
