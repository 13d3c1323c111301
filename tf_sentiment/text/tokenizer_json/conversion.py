"""Builds the `tokenizers.Tokenizer` that produces the same token ids as a `Preprocessor`.

A run's stored definition is not that tokenizer. It keeps the checkpoint's truncation and padding,
may lack a post-processor, and matches control tokens such as `[SEP]` in a text.
"""

import json
from collections.abc import Sequence

import tokenizers
from tokenizers import decoders, pre_tokenizers, processors

from tf_sentiment.core.errors import UserError
from tf_sentiment.text.preprocessor import Preprocessor
from tf_sentiment.text.tokenizer_json.emoji_normalizers import define_emoji_normalizers
from tf_sentiment.text.tokenizer_json.patterns import define_replacement, translate_pattern
from tf_sentiment.text.tokenizers.base import SpecialTokenIds
from tf_sentiment.text.tokenizers.definitions import CONTROL_TOKENS, Definition, get_steps
from tf_sentiment.text.tokenizers.unigram import Unigram
from tf_sentiment.text.tokenizers.wordpiece import WordPiece


def _define_mask(preprocessor: Preprocessor) -> Definition:
    try:
        if not isinstance(preprocessor.tokenizer, WordPiece):
            raise UserError("masking drops whitespace tokens, which this encoder's tokenizer emits")
        return define_replacement(translate_pattern(preprocessor.mask_pattern), " ")
    except UserError as error:
        raise UserError(
            f"tokenizer.json cannot express the run's --clean or --hide: {error}. Mask the texts "
            "yourself and train without those flags, or deploy the run with `serve`."
        ) from error


def _define_model(definition: Definition, preprocessor: Preprocessor) -> Definition:
    """Control tokens stay in the vocabulary, where no text matches them, so that no id moves."""
    model, tokenizer = definition["model"], preprocessor.tokenizer
    added = {x["content"]: x["id"] for x in definition.get("added_tokens", ())}
    if isinstance(tokenizer, WordPiece):
        return model | {"type": "WordPiece"}
    if not isinstance(tokenizer, Unigram):
        return model | {"type": "BPE", "vocab": added | model["vocab"]}
    pieces = model["vocab"]
    pieces = pieces + [[x, 0.0] for x in tokenizer.special_pieces if added.get(x) == len(pieces)]
    # With a trailing space, a special piece matches no word.
    pieces = [[x + " " * (x in tokenizer.special_pieces), score] for x, score in pieces]
    return model | {"type": "Unigram", "vocab": pieces}


def _create_template(
    tokenizer: tokenizers.Tokenizer, ids: SpecialTokenIds
) -> processors.PostProcessor:
    start, end = (str(tokenizer.id_to_token(x)).strip() for x in (ids.start, ids.end))
    single = [start, "$A", end]
    pair = [*single, *[f"{end}:1"] * len(ids.pair_prefix), "$B:1", f"{end}:1"]
    return processors.TemplateProcessing(single, pair, [(start, ids.start), (end, ids.end)])


def convert_preprocessor(
    preprocessor: Preprocessor, definition: Definition, blanked_patterns: Sequence[str] = ()
) -> tokenizers.Tokenizer:
    """Returns a tokenizer that pads each batch on the right, to its longest row.

    Args:
        preprocessor: Its tokenizer must have been built from `definition`.
        definition: The encoder's stored tokenizer.
        blanked_patterns: Oniguruma patterns, whose matches first become a space.
    """
    normalizers = [define_replacement(pattern, " ") for pattern in blanked_patterns]
    if preprocessor.mask_pattern:
        normalizers.append(_define_mask(preprocessor))
    if preprocessor.emoji_namer:
        normalizers += define_emoji_normalizers(preprocessor.tokenizer)
    steps = get_steps(definition)
    normalizers += [steps[x] for x in ("BertNormalizer", "Precompiled", "NFC") if x in steps]
    added = [x for x in definition.get("added_tokens", ()) if x["content"] not in CONTROL_TOKENS]
    content = {
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "model": _define_model(definition, preprocessor),
    }
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(content))

    if isinstance(preprocessor.tokenizer, WordPiece):
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        tokenizer.decoder = decoders.WordPiece()
    elif isinstance(preprocessor.tokenizer, Unigram):
        splits = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)
        tokenizer.decoder = decoders.Metaspace()
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
    tokenizer.post_processor = _create_template(tokenizer, preprocessor.tokenizer.special_ids)
    pad_id = next(filter(None, map(tokenizer.token_to_id, ("<pad>", "<pad> ", "[PAD]"))), 0)
    tokenizer.enable_padding(pad_id=pad_id, pad_token=tokenizer.id_to_token(pad_id))
    if preprocessor.max_length:
        tokenizer.enable_truncation(preprocessor.max_length, strategy="only_first")
    return tokenizer


def find_whitespace_ids(tokenizer: tokenizers.Tokenizer) -> list[int]:
    """Returns the ids of the tokens that hold nothing but whitespace."""
    ids = sorted(tokenizer.get_vocab().values())
    texts = tokenizer.decode_batch([[x] for x in ids], skip_special_tokens=False)
    return [x for x, text in zip(ids, texts, strict=True) if not text.strip()]
