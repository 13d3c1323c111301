"""Kinds of prediction: how rows become targets, the loss, the decoding and the metrics."""
