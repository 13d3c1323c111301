"""The comparisons that `experiments.benchmark` runs."""
