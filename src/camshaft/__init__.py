"""Turns an ONNX model into a fast, checked, portable GPU engine."""
