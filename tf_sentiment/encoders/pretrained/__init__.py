"""Finds, downloads and converts published transformer checkpoints."""
