"""Builds an in-graph tokenizer from a definition in the format of `tokenizer.json`."""

import base64
from pathlib import Path

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.text.tokenizers import definitions
from tf_sentiment.text.tokenizers.added_tokens import AddedToken
from tf_sentiment.text.tokenizers.byte_bpe import ByteBPE
from tf_sentiment.text.tokenizers.definitions import CONTROL_TOKENS, REMEDY, Definition
from tf_sentiment.text.tokenizers.subword import SubwordTokenizer
from tf_sentiment.text.tokenizers.unigram import Unigram
from tf_sentiment.text.tokenizers.wordpiece import NormalizerOptions, WordPiece


def _build_model(definition: Definition, source: str) -> SubwordTokenizer:
    model, steps = definition["model"], definitions.get_steps(definition)
    types = set(steps)
    if types == {"BertNormalizer", "BertPreTokenizer"} and "merges" not in model:
        options = {name: steps["BertNormalizer"][name] for name in NormalizerOptions._fields}
        is_roberta = (definition.get("post_processor") or {}).get("type") == "RobertaProcessing"
        return WordPiece(model["vocab"], NormalizerOptions(**options), is_roberta)
    if types - {"NFC"} == {"ByteLevel"}:
        if steps["ByteLevel"].get("add_prefix_space"):
            raise UserError(f"{source}: add_prefix_space=True is not supported. {REMEDY}")
        # A merge is stored as `"a b"` or as `["a", "b"]`.
        merges = (x.split(" ") if isinstance(x, str) else x for x in model["merges"])
        added = {x["content"]: x["id"] for x in definition.get("added_tokens", ())}
        vocabulary = {x: added[x] for x in CONTROL_TOKENS if x in added} | model["vocab"]
        return ByteBPE(vocabulary, [(left, right) for left, right in merges])
    # After one normalization, XLM-RoBERTa's and DeBERTa's steps strip or collapse whitespace.
    normalization = "Precompiled" if "Precompiled" in types else "NFC"
    optional_types = {normalization, "WhitespaceSplit", "Strip", "Replace"}
    if isinstance(model["vocab"], list) and types - optional_types == {"Metaspace"}:
        charsmap = steps.get("Precompiled", {}).get("precompiled_charsmap", "")
        return Unigram(model["vocab"], base64.b64decode(charsmap))
    names = ", ".join(filter(None, [*sorted(types), model.get("type")]))
    raise UserError(f"{source} has a tokenizer ({names}) that is not supported. {REMEDY}")


def build_tokenizer(definition: Definition, source: str) -> SubwordTokenizer:
    """`source` identifies the checkpoint in error messages."""
    added = [x for x in definition.get("added_tokens", ()) if x["content"] not in CONTROL_TOKENS]
    if unsupported := [repr(x["content"]) for x in added if x["single_word"]]:
        raise UserError(
            f"{source}: the added tokens {format_list(unsupported, 3)} have single_word=True, "
            "which is not supported. Set it to false in the tokenizer's files, or choose another "
            "encoder."
        )
    try:
        tokenizer = _build_model(definition, source)
    except KeyError as error:
        raise UserError(f"{source}: the tokenizer lacks {error}. {REMEDY}") from error
    tokenizer.composes_characters = "NFC" in definitions.get_steps(definition)
    tokenizer.set_added_tokens(
        [AddedToken(*(x[name] for name in AddedToken._fields)) for x in added if x["content"]]
    )
    return tokenizer


def load_tokenizer(directory: Path) -> SubwordTokenizer:
    return build_tokenizer(definitions.read_definition(directory), str(directory))
