"""Masks emoticons and symbols with one space per code point, which preserves offsets."""

import tensorflow as tf
import tensorflow_text

from tf_sentiment.text import unicode_ops

_CODE = r"\[[^\[\]\s]{1,12}\]"  # Weibo's emoticon codes, such as `[泪]` or `[good]`.
_EMOTICON = r"[:;=]['\-^]?(?:[()]+|[DPpOo]\b)|\b[Tt][_.][Tt]\b|\b[Oo]\([^\p{L}\p{N}]{1,8}\)[Oo]\b"
_SYMBOL = r"[^\p{L}\p{N}\p{M}\s，。！？、；：,.!?;:'’]|[\x{FE00}-\x{FE0F}\x{20E3}]"

PATTERNS = {"none": "", "emoticon_codes": _CODE, "paper": f"{_CODE}|{_EMOTICON}|{_SYMBOL}"}


def get_mask_pattern(clean: str, hide: str = "") -> str:
    """Returns the RE2 pattern for the values of `--clean` and `--hide`."""
    return "|".join(filter(None, (PATTERNS[clean], hide)))


def mask_matches(code_points: tf.RaggedTensor, pattern: str) -> tf.RaggedTensor:
    """Replaces every code point of every match of `pattern` with a space."""
    texts = unicode_ops.encode_for_regex(code_points)
    _, starts, ends = tensorflow_text.regex_split_with_offsets(texts, pattern)
    decoded = unicode_ops.decode_utf8(texts)
    indices = tf.range(tf.size(code_points.values))
    # A code point is unmatched if more segments start than end at or before its index.
    start_counts, end_counts = (
        tf.searchsorted(unicode_ops.convert_byte_offsets(decoded, offsets), indices, side="right")
        for offsets in (starts, ends)
    )
    masked = tf.where(start_counts > end_counts, code_points.values, ord(" "))
    return code_points.with_values(masked)
