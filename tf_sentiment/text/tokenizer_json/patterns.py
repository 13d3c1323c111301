"""Translates RE2 patterns for `tokenizers`, which uses Oniguruma or, from version 1, fancy-regex.

The engines disagree on `\\s`, `\\b`, case folding and the Unicode version. So each atom becomes an
explicit class of the characters that RE2 matches with it.
"""

import functools
import re
import sys
from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tf_sentiment.core.errors import UserError
from tf_sentiment.text import unicode_ops
from tf_sentiment.text.tokenizers.definitions import Definition

_SYNTAX = re.compile(
    r"""(?P<group>\((?:\?i?:|(?!\?)))
    | (?P<operator>[|)] | (?:[*+?]\??|\{\d+(?:,\d*)?\})(?![*+?{]))
    | (?P<boundary>\\b)
    | (?P<atom>
        \[\^?+\]?+(?:\[:\^?\w+:\]|\\.|[^\]\\])*+\]
        | \\[pPx]\{[^}]*\} | \\[pP]\w | \\x\w\w | \\[dDsSwWfnrt\W_]
        | [^\\\[(^$*+?{]
    )
    | (?P<unsupported>.{1,3})""",
    re.VERBOSE | re.DOTALL,
)
_WORD = "[0-9A-Za-z_]"
# `regex_split` cannot see the text before the end of the previous match, which is `\G`.
_BOUNDARY = rf"(?:(?:\G|(?<!{_WORD}))(?={_WORD})|(?!\G)(?<={_WORD})(?!{_WORD}))"


def define_replacement(pattern: str, content: str) -> Definition:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}


def _format_ranges(code_points: np.ndarray, is_member: np.ndarray) -> str:
    """Each of the sorted `code_points` stands for the range up to the next one."""
    edges = np.flatnonzero(np.diff(is_member, prepend=False, append=False))
    bounds = np.append(code_points, sys.maxunicode + 1)[edges].reshape(-1, 2) - [0, 1]
    bounds[bounds == 0xDFFF] = 0xD7FF  # A class cannot name a surrogate.
    ranges = "".join(rf"\x{{{first:x}}}-\x{{{last:x}}}" for first, last in bounds)
    return f"[{ranges}]" if ranges else r"[^\s\S]"


def format_class(characters: Iterable[str]) -> str:
    members = np.array([ord(x) for x in characters])
    code_points = np.union1d(members, members + 1)
    return _format_ranges(code_points, np.isin(code_points, members))


@functools.cache
def _encode_characters() -> tuple[np.ndarray, tf.Tensor]:
    code_points = np.array([*map(ord, unicode_ops.get_representative_code_points())], np.int32)
    rows = tf.RaggedTensor.from_row_starts(code_points, tf.range(len(code_points)))
    return code_points, unicode_ops.encode_for_regex(rows)


@functools.cache
def _translate_atom(atom: str) -> str:
    code_points, characters = _encode_characters()
    return _format_ranges(code_points, tf.strings.regex_full_match(characters, atom).numpy())


def translate_pattern(pattern: str) -> str:
    """Returns a pattern with the matches that `cleaning.mask_matches` finds for `pattern`."""
    if tf.strings.regex_full_match("", pattern):
        raise UserError(f"the pattern {pattern!r:.80} matches the empty string")
    translated, flags = [], [""]  # The flags of each open group.
    for match in _SYNTAX.finditer(pattern):
        match match.lastgroup:
            case "group":
                flags.append("(?i)" if "i" in match[0] else flags[-1])
                translated.append("(?:")
            case "operator":
                flags = flags[:-1] if match[0] == ")" else flags
                translated.append(match[0])
            case "boundary":
                translated.append(_BOUNDARY)
            case "atom":
                translated.append(_translate_atom(flags[-1] + match[0]))
            case _:
                raise UserError(f"the syntax at {match[0]!r} in {pattern!r:.80} has no translation")
    return "".join(translated)
