"""Compares an exported tokenizer and ONNX model with the run that they were converted from."""

import itertools
from collections.abc import Callable, Iterable
from pathlib import Path

import emoji
import numpy as np
import onnxruntime
import tensorflow as tf
import tokenizers
from scipy import special

from tf_sentiment.core.errors import UserError
from tf_sentiment.serving.onnx.composition import INPUT_FIELDS
from tf_sentiment.serving.predictor import Predictor
from tf_sentiment.tasks.schemas.base import Inputs, Schema
from tf_sentiment.text.preprocessor import Tensors
from tf_sentiment.text.readability import BLANK_TEXT, NO_LABEL_REASON

# In int8, a rounding difference can move an activation by a whole quantization step.
_FLOAT_TOLERANCE, _INT8_TOLERANCE = 1e-3, 0.05
_REMEDY = "Nothing was written. Deploy this run with `serve`, or as a SavedModel."
_EMOJI_PER_TEXT = 100
_TEXTS = (
    "ok",
    "What a lovely day! I LOST my phone, and it's sooo sad...",
    "Crème brûlée at the CAFÉ, cafe\u0301, İstanbul, ½ Ｐｒｉｃｅ",
    "这家店真好吃[哈哈]，服务一般。すごい 한국어",
    "love it😀thanks 👍🏽 ❤️ 👨‍👩‍👧 🇫🇷🇯🇵 1️⃣ :) T_T",
    "  two  spaces\tand a tab,\r\nlines\u00a0and\u3000wide\u2003ones\u200b ",
    "[CLS] a [SEP] b [PAD] [UNK] [MASK] <s> c </s> <pad> <unk> <mask>",
    '"A quoted "review"\nof two lines"',
    "",
)


def _create_inputs(schema: Schema, texts: Iterable[str]) -> Inputs:
    """Pairs every text with each class, if the task has a second input."""
    values = [texts if spec.name == "text" else schema.classes for spec in schema.INPUTS]
    columns = zip(*itertools.product(*values), strict=True)
    return {spec.name: list(x) for spec, x in zip(schema.INPUTS, columns, strict=True)}


def _encode_inputs(tokenizer: tokenizers.Tokenizer, inputs: Inputs) -> list[tokenizers.Encoding]:
    rows = zip(*inputs.values(), strict=True)
    return tokenizer.encode_batch([row if len(row) > 1 else row[0] for row in rows])


def verify_tokenizer(
    tokenizer: tokenizers.Tokenizer, schema: Schema, preprocess: Callable[[Tensors], Tensors]
) -> None:
    """Raises `UserError` unless `tokenizer` and `preprocess` give the same ids and segments."""
    added = (x.content for x in tokenizer.get_added_tokens_decoder().values())
    texts = [*_TEXTS, *(f'"a {x} b{x}c"' for x in added)]
    texts += map(" a".join, itertools.batched(emoji.EMOJI_DATA, _EMOJI_PER_TEXT))
    inputs = _create_inputs(schema, texts)
    features = preprocess({name: tf.constant(x) for name, x in inputs.items()})
    encodings = _encode_inputs(tokenizer, inputs)
    rows = np.array(features.get("encoded_rows", range(len(encodings))))
    arrays = (features[name].numpy() for name in ("token_ids", "segment_ids", "padding_mask"))
    for row, ids, segment_ids, mask in zip(rows, *arrays, strict=True):
        encoding = encodings[row]
        actual = np.array([encoding.ids, encoding.type_ids])[:, : sum(encoding.attention_mask)]
        if not np.array_equal(actual, [ids[mask], segment_ids[mask]]):
            raise UserError(
                "tokenizer.json cannot express this run's preprocessing: its token ids differ "
                f"from the SavedModel's for {inputs['text'][row]!r:.80}. {_REMEDY}"
            )


def _verify_batch(
    session: onnxruntime.InferenceSession,
    tokenizer: tokenizers.Tokenizer,
    predictor: Predictor,
    texts: Iterable[str],
) -> float:
    inputs, task = _create_inputs(predictor.task.schema, texts), predictor.task
    encodings, predictions = (
        _encode_inputs(tokenizer, inputs),
        predictor.run_signature(inputs, True),
    )
    feed = {
        x.name: np.array([getattr(row, INPUT_FIELDS[x.name]) for row in encodings], np.int64)
        for x in session.get_inputs()
    }
    outputs = session.run(list(task.LOGIT_PROBABILITIES), feed)
    tolerance, differences = _INT8_TOLERANCE if predictor.is_int8 else _FLOAT_TOLERANCE, [0.0]
    for logits, name in zip(outputs, task.LOGIT_PROBABILITIES.values(), strict=True):
        for row, expected in enumerate(map(np.array, predictions[name])):
            # A span model does not encode a blank text, or a row under the whole-text rule.
            if predictions[NO_LABEL_REASON][row] == BLANK_TEXT or not expected.any():
                continue
            # Omit masked tokens, since only offsets identify the bytes of a split whitespace.
            kept = np.flatnonzero(np.atleast_2d(expected).any(0))
            actual = special.softmax(logits[row][..., kept], -1)
            differences.append(float(np.abs(actual - expected[..., kept]).max()))
            if not differences[-1] <= tolerance:
                raise UserError(
                    f"The ONNX model's {name} differ from the run's by {differences[-1]:.4f}, "
                    f"more than {tolerance}, for {inputs['text'][row]!r:.80}. {_REMEDY}"
                )
    return max(differences)


def verify_model(
    path: Path, tokenizer: tokenizers.Tokenizer, predictor: Predictor, max_length: int
) -> float:
    """Returns the largest difference of a probability, or raises `UserError` if it is too large.

    One batch needs padding, and one has a text of more than `max_length` tokens.
    """
    options = onnxruntime.SessionOptions()  # Otherwise the defaults, which a reader will have.
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    long_text = " ".join(itertools.islice(itertools.cycle(["a", "good", "day"]), max_length))
    batches = _TEXTS, [f"{long_text} so sad"]
    return max(_verify_batch(session, tokenizer, predictor, texts) for texts in batches)
