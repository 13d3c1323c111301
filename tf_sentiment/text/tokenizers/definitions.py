"""Reads a checkpoint's tokenizer files into one definition, in the format of `tokenizer.json`.

With `legacy`, the definition is the one that version 0.1.0 trained with. That version ignored added
tokens and `tokenizer_class`, and stripped accents whenever it lowercased.
"""

import base64
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from sentencepiece import sentencepiece_model_pb2
from tokenizers import models, normalizers

from tf_sentiment.core.errors import UserError
from tf_sentiment.core.filesystem import read_json

Definition = dict[str, Any]

_VOCABULARY_FILES = (
    *("tokenizer.json", "vocab.txt", "vocab.json"),
    *("sentencepiece.bpe.model", "spm.model"),  # XLM-RoBERTa's and DeBERTa's.
)
TOKENIZER_FILES = (*_VOCABULARY_FILES, "merges.txt", "tokenizer_config.json", "added_tokens.json")
SPECIAL_TOKENS_FILE = "special_tokens_map.json"
# In an input text, these are tokenized as plain text. Any other special token is matched.
CONTROL_TOKENS = (
    *("[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]"),
    *("<s>", "</s>", "<pad>", "<unk>", "<mask>"),
)
REMEDY = "Choose an encoder with a WordPiece, byte-level BPE or SentencePiece tokenizer."
# The classes whose files fully define their behavior, with or without the suffix `Fast`.
_SUPPORTED_CLASSES = (
    *("BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer"),
    *("ErnieTokenizer", "AlbertTokenizer", "RobertaTokenizer", "GPT2Tokenizer"),
    *("XLMRobertaTokenizer", "PreTrainedTokenizer", "TokenizersBackend"),
    *("MPNetTokenizer", "DebertaV2Tokenizer"),
)
_NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def get_steps(definition: Definition) -> dict[str, dict[str, Any]]:
    """Returns the normalizers and pre-tokenizers by type."""
    stages = filter(None, (definition.get("normalizer"), definition.get("pre_tokenizer")))
    return {
        step["type"]: step
        for stage in stages
        for step in stage.get("normalizers") or stage.get("pretokenizers") or [stage]
    }


def _is_cased(vocabulary: Iterable[str], ascii_only: bool) -> bool:
    words = [x for x in vocabulary if x.isalpha() and x.lower() != x.upper()]
    words = [x for x in words if x.isascii() or not ascii_only]
    return sum(not word.islower() for word in words) > 0.05 * len(words)


def _has_accents(vocabulary: Iterable[str]) -> bool:
    normalizer = normalizers.BertNormalizer(False, False, strip_accents=True, lowercase=False)
    return any(normalizer.normalize_str(x) != x for x in vocabulary if not x.isascii())


def _create_bert_normalizer(
    vocabulary: Collection[str], options: Mapping[str, Any], legacy: bool
) -> dict[str, Any]:
    """Enables lowercasing if `options` does, or if `vocabulary` is uncased.

    bert-base-chinese is configured as cased, which would make `KFC` an unknown token.
    """
    defaults = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
    normalizer = {"type": "BertNormalizer", **defaults, **options}
    if not options.get("lowercase"):
        normalizer["lowercase"] = not _is_cased(vocabulary, ascii_only=legacy)
        if normalizer["lowercase"] and normalizer["strip_accents"] is None and not legacy:
            # If `lowercase` is unset and no token has accents, assume uncased BERT's normalizer.
            normalizer["strip_accents"] = not ("lowercase" in options or _has_accents(vocabulary))
    return normalizer


def define_wordpiece(
    vocabulary: dict[str, int], options: Mapping[str, Any], legacy: bool = False
) -> Definition:
    """`options` holds the arguments of `BertNormalizer` that the checkpoint sets."""
    return {
        "normalizer": _create_bert_normalizer(vocabulary, options, legacy),
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": vocabulary,
        },
    }


def define_byte_bpe(vocabulary: dict[str, int], merges: Iterable[Any]) -> Definition:
    return {
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": list(merges)},
    }


def define_unigram(serialized: bytes, is_fairseq: bool) -> Definition:
    """With `is_fairseq`, XLM-RoBERTa's four special tokens replace SentencePiece's first three."""
    model = sentencepiece_model_pb2.ModelProto.FromString(serialized)
    pieces = [[entry.piece, entry.score] for entry in model.pieces]
    if is_fairseq:
        pieces[:3] = [[piece, 0.0] for piece in ("<s>", "<pad>", "</s>", "<unk>")]
    unknown_id = 3 if is_fairseq else model.trainer_spec.unk_id
    charsmap = base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode()
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}
    return {
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": charsmap},
        "pre_tokenizer": {
            "type": "Sequence",
            "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace],
        },
        "model": {"type": "Unigram", "unk_id": unknown_id, "vocab": pieces},
    }


def _read_optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() and path.stat().st_size else {}


def find_vocabulary_file(directory: Path) -> Path:
    for path in (directory / name for name in _VOCABULARY_FILES):
        if path.exists() and (path.name != "vocab.json" or (directory / "merges.txt").exists()):
            return path
    raise UserError(
        f"{directory} has no supported tokenizer. Add one of: {', '.join(_VOCABULARY_FILES)}."
    )


def _read_base_definition(path: Path, options: dict[str, Any], legacy: bool) -> Definition:
    if path.name == "tokenizer.json":
        definition = read_json(path)
        if step := get_steps(definition).get("BertNormalizer"):
            vocabulary = definition["model"]["vocab"]
            step.update(_create_bert_normalizer(vocabulary, step | options, legacy))
        return definition
    if path.name == "vocab.txt":
        return define_wordpiece(models.WordPiece.read_file(str(path)), options, legacy)
    if path.name == "vocab.json":
        return define_byte_bpe(*models.BPE.read_file(str(path), str(path.with_name("merges.txt"))))
    return define_unigram(path.read_bytes(), is_fairseq=path.name != "spm.model")


def _read_added_tokens(
    directory: Path, definition: Definition, config: dict[str, Any]
) -> list[dict[str, Any]]:
    """Merges every source of added tokens. A later source overrides an earlier one."""
    token_map = _read_optional_json(directory / SPECIAL_TOKENS_FILE) | config
    special = [
        token if isinstance(token, str) else token["content"]
        for key in ("additional_special_tokens", "extra_special_tokens")
        if isinstance(token_map.get(key), list)
        for token in token_map[key]
    ]
    vocabulary = definition["model"]["vocab"]
    if isinstance(vocabulary, list):
        vocabulary = {piece: index for index, (piece, _) in enumerate(vocabulary)}
    ids = {content: vocabulary[content] for content in special if content in vocabulary}
    ids |= _read_optional_json(directory / "added_tokens.json")
    tokens = [
        *({"id": ids[x], "content": x, "special": x in special} for x in ids),
        *definition.get("added_tokens", ()),
        *(x | {"id": int(key)} for key, x in config.get("added_tokens_decoder", {}).items()),
    ]
    defaults = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)
    by_id = {x["id"]: defaults | {"normalized": not x.get("special")} | x for x in tokens}
    return [by_id[key] for key in sorted(by_id)]


def _check_config(directory: Path, config: dict[str, Any]) -> None:
    """Raises `UserError` if the tokenizer requires custom code, such as MeCab."""
    if not config.get("tokenizer_class"):
        config = config | _read_optional_json(directory / "config.json")
    name = config.get("tokenizer_class")
    is_unsupported = {
        "tokenizer_class": name and name.removesuffix("Fast") not in _SUPPORTED_CLASSES,
        "word_tokenizer_type": config.get("word_tokenizer_type") not in (None, "basic"),
        "do_basic_tokenize": config.get("do_basic_tokenize") is False,
        "split_by_punct": config.get("split_by_punct"),
        "do_lower_case": config.get("do_lower_case") and (directory / "spm.model").exists(),
    }
    if unsupported := [f"{key}={config[key]}" for key in is_unsupported if is_unsupported[key]]:
        raise UserError(f"{directory}: {', '.join(unsupported)} is not supported. {REMEDY}")


def read_definition(directory: Path, legacy: bool = False, keep_case: bool = False) -> Definition:
    """Reads the tokenizer of a Hugging Face or TF1 checkpoint.

    With `keep_case`, a tokenizer that is configured as cased stays so, whatever its vocabulary.
    """
    config = _read_optional_json(directory / "tokenizer_config.json")
    if not legacy:
        _check_config(directory, config)
    options = {name: config[key] for key, name in _NORMALIZER_OPTIONS.items() if key in config}
    definition = _read_base_definition(find_vocabulary_file(directory), options, legacy)
    if legacy:
        return definition | {"added_tokens": []}
    is_cased = keep_case and options.get("lowercase") is False
    if is_cased and (step := get_steps(definition).get("BertNormalizer")):
        step.update(lowercase=False, strip_accents=options.get("strip_accents"))
    if config.get("add_prefix_space") and (step := get_steps(definition).get("ByteLevel")):
        step["add_prefix_space"] = True
    if _read_optional_json(directory / "config.json").get("model_type") == "mpnet":
        vocabulary = definition["model"]["vocab"]
        if not {"<s>", "</s>"} <= set(vocabulary):
            raise UserError(f"{directory}: MPNet's vocabulary needs <s> and </s>. Add its own.")
        start, end = ([x, vocabulary[x]] for x in ("<s>", "</s>"))
        options = {"cls": start, "sep": end, "trim_offsets": True, "add_prefix_space": False}
        definition["post_processor"] = {"type": "RobertaProcessing", **options}
    return definition | {"added_tokens": _read_added_tokens(directory, definition, config)}
