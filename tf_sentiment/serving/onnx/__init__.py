"""Converts the Keras model to ONNX, in float32 or int8, and runs it in ONNX Runtime."""
