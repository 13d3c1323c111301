"""The TensorFlow kernels behind the layers."""
