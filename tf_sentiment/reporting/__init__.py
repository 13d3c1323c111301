"""Baselines, statistics, the dataset audit and the HTML reports."""
