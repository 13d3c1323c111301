"""Errors, file access, stored formats and TensorFlow start-up. No model code."""
