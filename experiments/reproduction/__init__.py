"""Runs the studies in `experiments/studies/`, tests their claims, and writes their tables."""
