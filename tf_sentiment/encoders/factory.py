"""Selects the default encoder by language, and creates encoders and their preprocessors."""

from collections.abc import Sequence
from typing import Any

from tf_sentiment.core.errors import UserError
from tf_sentiment.encoders import tf_hub
from tf_sentiment.encoders.elmo import ElmoEncoder
from tf_sentiment.encoders.encoder import Encoder
from tf_sentiment.encoders.pretrained.loader import PretrainedTransformer
from tf_sentiment.encoders.residual_bilstm import RecurrentEncoder
from tf_sentiment.encoders.word2vec import Word2VecEncoder
from tf_sentiment.settings import EncoderSettings
from tf_sentiment.text import cleaning
from tf_sentiment.text.emoji_names import EmojiNamer
from tf_sentiment.text.preprocessor import Preprocessor

NON_PRETRAINED_ENCODERS = {
    "word2vec": Word2VecEncoder,
    "elmo": ElmoEncoder,
    "bilstm": RecurrentEncoder,
}
_MULTILINGUAL_SMALL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# Maps (language, size) to (name, number of layers to keep).
DEFAULT_ENCODERS: dict[tuple[str, str], tuple[str, int | None]] = {
    ("en", "base"): ("google-bert/bert-base-uncased", None),
    ("en", "small"): ("sentence-transformers/all-MiniLM-L6-v2", None),
    ("zh", "base"): ("google-bert/bert-base-chinese", None),
    ("zh", "small"): ("google-bert/bert-base-chinese", 3),
    ("other", "base"): ("FacebookAI/xlm-roberta-base", None),
    ("other", "small"): (_MULTILINGUAL_SMALL, None),
}
PRETRAINED_HEADS = ("entailment", "pretrained")  # The values of `--head` that need a classifier.
ENTAILMENT_ENCODERS = {
    "en": "cross-encoder/nli-MiniLM2-L6-H768",
    "other": "joeddav/xlm-roberta-large-xnli",
}


def choose_default_encoder(languages: Sequence[str], size: str) -> tuple[str, int | None]:
    """Returns the name and layer count (None for all) for the texts' ISO 639 `languages`."""
    return DEFAULT_ENCODERS.get((" ".join(languages), size), DEFAULT_ENCODERS["other", size])


def create_encoder(
    settings: EncoderSettings, texts: Sequence[str], stored_config: dict[str, Any] | None = None
) -> Encoder:
    """Without a run's `stored_config`, a non-pretrained encoder fits a vocabulary to `texts`."""
    is_pretrained = settings.encoder not in NON_PRETRAINED_ENCODERS
    if stored_config and "tokenizer" in stored_config:  # The checkpoint may no longer exist.
        is_hub_module = "hub_module" in stored_config
    else:
        is_hub_module = is_pretrained and tf_hub.is_hub_handle(settings.encoder)
    for flag in ("encoder_layers", "frozen_layers"):
        if getattr(settings, flag) and (is_hub_module or not is_pretrained):
            raise UserError(f"--{flag} does not apply to {settings.encoder}. Omit the flag.")
    if settings.vocabulary_file and not (is_hub_module or settings.encoder == "bilstm"):
        raise UserError("--vocabulary_file needs --encoder=bilstm or a TF Hub encoder.")
    if is_hub_module:
        return tf_hub.HubEncoder(settings, stored_config)
    if not is_pretrained:
        return NON_PRETRAINED_ENCODERS[settings.encoder](settings, texts, stored_config)
    return PretrainedTransformer(
        settings.encoder,
        layers=settings.encoder_layers,
        max_length=settings.max_length,
        dropout=settings.encoder_dropout or 0.0,
        frozen_layers=settings.frozen_layers,
        stored_config=stored_config,
        is_classifier=getattr(settings, "head", None) in PRETRAINED_HEADS,
    )


def create_preprocessor(settings: EncoderSettings, encoder: Encoder) -> Preprocessor:
    max_length = encoder.max_length if settings.truncate else None
    mask_pattern = cleaning.get_mask_pattern(settings.clean, settings.hide)
    keep_known = settings.encoder in NON_PRETRAINED_ENCODERS
    emoji_namer = EmojiNamer(encoder.tokenizer, keep_known) if settings.emoji_names else None
    return Preprocessor(encoder.tokenizer, mask_pattern, max_length, emoji_namer)
