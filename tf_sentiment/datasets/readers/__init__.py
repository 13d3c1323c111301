"""Parses each supported file format into `Table`s."""
