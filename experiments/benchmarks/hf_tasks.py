"""The three tasks for Hugging Face's Trainer: a linear head on the encoder."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

from experiments.benchmarks.hf_models import get_max_length, load_model
from experiments.benchmarks.hf_trainer import run_trainer
from experiments.benchmarks.prediction_timing import Rows, predict_by_length
from experiments.benchmarks.processes import Result, measure_seconds

_PREDICTION_BATCH_SIZE = 16


def _train_and_predict(
    model: Any,
    tokenizer: Any,
    examples: list[Any],
    predict_batch: Callable[[Rows], list[Any]],
    test_rows: Rows,
    valid_rows: Rows | None = None,
    model_directory: str = "",
    **options: Any,
) -> Result:
    """Adds the `predictions` for `test_rows`, and the `test_seconds` that they took.

    `valid_rows` and `model_directory` add what a training script does: validation, and saving.
    """
    result: Result = run_trainer(model, tokenizer, examples, **options) | {"predictions": []}
    predict: Any = functools.partial(
        predict_by_length, predict_batch, batch_size=_PREDICTION_BATCH_SIZE
    )
    model.eval()
    with torch.inference_mode():
        predict(valid_rows or [])
        result["test_seconds"] = measure_seconds(
            lambda: result["predictions"].extend(predict(test_rows))
        )
    if model_directory:
        model.save_pretrained(model_directory)
        tokenizer.save_pretrained(model_directory)
    return result


def _tokenize_rows(model: Any, tokenizer: Any, rows: Rows, **options: Any) -> Any:
    columns = map(list, zip(*rows, strict=True))
    return tokenizer(*columns, truncation="only_first", max_length=get_max_length(model), **options)


def _split_examples(columns: dict[str, Sequence[Any]]) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def train_classifier(
    encoder: str,
    layer_count: int | None,
    rows: Rows,
    labels: list[list[int]],
    test_rows: Rows,
    seed: int = 1,
    **options: Any,
) -> Result:
    """Maps [CLS] to a logit per label column and class, without class weights. Predicts ids."""
    column_count, class_count = len(labels[0]), max(map(max, labels)) + 1
    model_type, logit_count = (
        transformers.AutoModelForSequenceClassification,
        column_count * class_count,
    )
    model, tokenizer = load_model(model_type, encoder, layer_count, seed, num_labels=logit_count)

    def compute_loss(outputs: Any, targets: Any, num_items_in_batch: Any = None) -> Any:
        logits = outputs.logits.reshape(-1, class_count)
        total = torch.nn.functional.cross_entropy(logits, targets.reshape(-1), reduction="sum")
        return total / (num_items_in_batch or targets.numel())

    def predict_batch(batch: Rows) -> list[Any]:
        inputs = _tokenize_rows(model, tokenizer, batch, padding=True, return_tensors="pt")
        logits = model(**inputs.to(model.device)).logits
        return logits.reshape(-1, column_count, class_count).argmax(2).tolist()

    examples = _split_examples({**_tokenize_rows(model, tokenizer, rows), "labels": labels})
    return _train_and_predict(
        model,
        tokenizer,
        examples,
        predict_batch,
        test_rows,
        seed=seed,
        loss=compute_loss,
        **options,
    )


# Two micro-batches halve its memory.
train_aspects = functools.partial(
    train_classifier, batch_size=8, micro_batch_count=2, base_learning_rate=5e-5
)


def _get_text_offsets(encoding: Any) -> dict[int, tuple[int, int]]:
    """Returns the character offsets of the text's tokens, by token index."""
    tokens = enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True))
    return {index: offsets for index, (offsets, sequence) in tokens if sequence == 0}


def _locate_span(text: str, span: str, encoding: Any) -> tuple[int, int]:
    start = text.find(span.strip())
    end, offsets = start + len(span.strip()), _get_text_offsets(encoding)
    inside = [i for i, (left, right) in offsets.items() if left < end and right > start] or [0]
    return inside[0], inside[-1]


def _decode_span(text: str, encoding: Any, starts: list[float], ends: list[float]) -> str:
    offsets = _get_text_offsets(encoding)
    pairs = ((starts[i] + ends[j], i, j) for i in offsets for j in offsets if i <= j)
    best = max(pairs, default=None)
    return text[offsets[best[1]][0] : offsets[best[2]][1]] if best else ""


def train_spans(
    encoder: str,
    layer_count: int | None,
    rows: Rows,
    spans: list[str],
    test_rows: Rows,
    seed: int = 1,
    **options: Any,
) -> Result:
    """Trains on (text, sentiment) `rows`. Predicts spans."""
    model_type = transformers.AutoModelForQuestionAnswering
    model, tokenizer = load_model(model_type, encoder, layer_count, seed)

    def predict_batch(batch: Rows) -> list[str]:
        inputs = _tokenize_rows(model, tokenizer, batch, padding=True, return_tensors="pt")
        outputs = model(**inputs.to(model.device))
        logits = outputs.start_logits.tolist(), outputs.end_logits.tolist()
        return list(map(_decode_span, (row[0] for row in batch), inputs.encodings, *logits))

    inputs = _tokenize_rows(model, tokenizer, rows)
    positions = map(_locate_span, (row[0] for row in rows), spans, inputs.encodings)
    starts, ends = zip(*positions, strict=True)
    examples = _split_examples({**inputs, "start_positions": starts, "end_positions": ends})
    return _train_and_predict(
        model, tokenizer, examples, predict_batch, test_rows, seed=seed, **options
    )
