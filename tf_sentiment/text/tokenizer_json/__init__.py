"""Expresses the in-graph preprocessing as a `tokenizer.json` for the `tokenizers` library."""
