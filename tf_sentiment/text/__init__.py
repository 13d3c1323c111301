"""In-graph cleaning and tokenization: strings to token ids and offsets.

A batch is a ragged `int32[batch, None]` tensor of code points, and a flat index is an index into
its `values`. As in Hugging Face's `NormalizedString`, `alignments[i]` is the flat index in the
original text that produced code point `i` of a normalized text.
"""
