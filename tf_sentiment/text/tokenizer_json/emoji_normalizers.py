"""Expresses `EmojiNamer` as normalizers. A name gets the offsets of its emoji's first code point.

Every modifier after the start of the text is dropped, so two of them are free to serve as markers.
An emoji of several members is first rewritten as `first LINK member LINK member END`.
"""

import base64
import itertools
from collections.abc import Mapping

import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from tf_sentiment.text.emoji_names import (
    MODIFIERS,
    REGIONAL_INDICATORS,
    ZERO_WIDTH_JOINER,
    choose_names,
    list_members,
    list_sequences,
)
from tf_sentiment.text.tokenizer_json.patterns import define_replacement, format_class
from tf_sentiment.text.tokenizers.base import Tokenizer
from tf_sentiment.text.tokenizers.definitions import Definition

_SELECTOR, _LINK, _END = "\ufe0f", "\U000e002b", "\U000e007f"
_ANY = r"[\s\S]"


def _define_markers(first_characters: set[str]) -> list[Definition]:
    bases = first_characters - MODIFIERS - REGIONAL_INDICATORS
    base, modifier, indicator = map(format_class, (bases, MODIFIERS, REGIONAL_INDICATORS))
    joiner = f"(?<={format_class(bases | MODIFIERS)}){ZERO_WIDTH_JOINER}"
    replacements = {
        f"(?<={_ANY}){modifier}": _SELECTOR,
        rf"{indicator}{indicator}\K(?={indicator})": _SELECTOR,  # Separates adjacent flags.
        f"{joiner}(?={base})|(?<={indicator})(?={indicator})": _LINK,
        f"(?<={_ANY}){_SELECTOR}|{joiner}": "",
        f"(?<={_ANY}{_LINK}{_ANY})(?!{_LINK})": _END,
    }
    return list(itertools.starmap(define_replacement, replacements.items()))


def _define_sequence(sequence: str, name: str) -> Definition:
    """The lookup key of `EmojiNamer` does not depend on the order of the members."""
    orders = sorted(set(itertools.permutations(list_members(sequence))))
    tails = "|".join(_LINK + _LINK.join(members) + _END for members in orders)
    return define_replacement(f"{sequence[0]}(?={tails})", f" {name} ")


def _define_lookup(names: Mapping[str, str]) -> list[Definition]:
    """Replaces all single code points in one pass, where `Replace` would need one for each."""
    rules = [(character, f" {name}") for character, name in names.items()]
    sentencepiece.set_min_log_level(1)  # Its builder logs to stderr.
    serialized = sentencepiece.SentencePieceNormalizer(norm_map=rules).serialized_model_proto()
    spec = sentencepiece_model_pb2.ModelProto.FromString(serialized).normalizer_spec
    charsmap = base64.b64encode(spec.precompiled_charsmap).decode()
    return [
        # `Precompiled` would drop a combining mark that directly follows a replaced character.
        define_replacement(f"(?<={format_class(names)})", " "),
        {"type": "Precompiled", "precompiled_charsmap": charsmap},
    ]


def define_emoji_normalizers(tokenizer: Tokenizer) -> list[Definition]:
    """Returns the equivalent of `EmojiNamer(tokenizer)`."""
    names = dict(zip(list_sequences().values(), choose_names(tokenizer), strict=True))
    # Longest first, because one sequence can be the suffix of another.
    sequences = sorted(filter(list_members, names), key=lambda x: -len(list_members(x)))
    return [
        *_define_markers({sequence[0] for sequence in names}),
        *(_define_sequence(sequence, names[sequence]) for sequence in sequences),
        define_replacement(f"(?<={_ANY}){_LINK}[^{_END}]*{_END}", ""),
        *_define_lookup({x[0]: name for x, name in names.items() if not list_members(x)}),
    ]
