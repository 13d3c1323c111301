"""The references for prediction: the transformers pipeline, and ONNX Runtime with int8.

Speed does not depend on the weights' values, so the linear head is left untrained.
"""

import functools
import tempfile
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

from experiments.benchmarks.hf_models import get_max_length, load_model
from experiments.benchmarks.prediction_timing import BatchedFunction, Rows, predict_by_length
from experiments.benchmarks.processes import Result, measure_seconds


class _Logits(torch.nn.Module):
    def __init__(self, model: Any, input_names: list[str]) -> None:
        super().__init__()
        self.model, self.input_names = model, input_names

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        return self.model(**dict(zip(self.input_names, inputs, strict=True))).to_tuple()


def _create_int8_session(model: Any, tokenizer: Any) -> Any:
    model.set_attn_implementation("eager")
    example = tokenizer(["a b", "a"], ["c", "c"], padding=True, return_tensors="pt")
    names = list(example)
    with tempfile.TemporaryDirectory() as directory:
        plain, fused, int8 = (f"{directory}/{x}.onnx" for x in ("plain", "fused", "int8"))
        torch.onnx.export(
            _Logits(model, names).eval(), tuple(example.values()), plain, dynamo=False,
            input_names=names, dynamic_axes={name: {0: "batch", 1: "length"} for name in names},
        )  # fmt: skip
        shape = model.config.num_attention_heads, model.config.hidden_size
        optimize_model(plain, "bert", *shape, opt_level=0).save_model_to_file(fused)
        quantize_dynamic(fused, int8, extra_options={"DefaultTensorType": 1})
        return onnxruntime.InferenceSession(int8)


def load_onnx_int8(encoder: str, layer_count: int | None, has_spans: bool) -> BatchedFunction:
    """Returns a fused, dynamically quantized model that predicts spans, or else class ids."""
    span_type = transformers.AutoModelForQuestionAnswering
    model_type = span_type if has_spans else transformers.AutoModelForSequenceClassification
    model, tokenizer = load_model(model_type, encoder, layer_count)
    session, max_length = _create_int8_session(model, tokenizer), get_max_length(model)
    names = [x.name for x in session.get_inputs()]

    def predict_batch(rows: Rows) -> list[Any]:
        inputs = tokenizer(
            *map(list, zip(*rows, strict=True)), padding=True, truncation="only_first",
            max_length=max_length, return_offsets_mapping=has_spans,
        )  # fmt: skip
        indices = [x.argmax(1) for x in session.run(None, {x: np.array(inputs[x]) for x in names})]
        if not has_spans:
            return indices[0].tolist()
        bounds = zip(rows, inputs["offset_mapping"], *indices, strict=True)
        return [
            row[0][offsets[first][0] : offsets[last][1]] for row, offsets, first, last in bounds
        ]

    return functools.partial(predict_by_length, predict_batch)


def load_pipeline(
    encoder: str, layer_count: int | None, precision: str, device: str = "cpu"
) -> BatchedFunction:
    """transformers has no span pipeline, so every task uses the cheaper text classifier."""
    model_type = transformers.AutoModelForSequenceClassification
    model, tokenizer = load_model(model_type, encoder, layer_count, dtype=precision)
    classify = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device=device
    )
    options = {"truncation": True, "max_length": get_max_length(model)}

    def predict_rows(rows: Rows, batch_size: int) -> Any:
        ordered = sorted(rows, key=lambda row: len(row[0]))
        pairs = [dict(zip(("text", "text_pair"), row, strict=False)) for row in ordered]
        # Outside a list, one text avoids the overhead of a DataLoader.
        return classify(pairs if len(pairs) > 1 else pairs[0], batch_size=batch_size, **options)

    return predict_rows


def time_batch_sizes(encoder: str, layer_count: int | None, precision: str, rows: Rows) -> Result:
    """Returns the seconds for all `rows` at each batch size, each after an untimed pass."""
    device, seconds = "cuda" if torch.cuda.is_available() else "cpu", {}
    classify = load_pipeline(encoder, layer_count, precision, device)
    for batch_size in (32, 128):
        classify(rows[:: max(len(rows) // (4 * batch_size), 1)], batch_size)
        seconds[str(batch_size)] = measure_seconds(functools.partial(classify, rows, batch_size))
    return {"seconds_by_batch_size": seconds}
