"""Describes the served models in OpenAPI 3.1, from their SavedModels' signatures."""

import urllib.parse
from collections.abc import Iterable
from typing import Any

from tf_sentiment.core.run_format import DEFAULT_SIGNATURE
from tf_sentiment.datasets.table import MAX_TEXT_LENGTH
from tf_sentiment.serving.http.protocol import SIGNATURE_NAMES
from tf_sentiment.serving.http.served_model import VERSION, ServedModel
from tf_sentiment.serving.http.settings import ServerSettings

Json = dict[str, Any]
_JSON_TYPES = {"DT_STRING": "string", "DT_INT32": "integer", "DT_INT64": "integer"}


def _describe_object(properties: Json, **optional: Json) -> Json:
    return {"type": "object", "properties": properties | optional, "required": list(properties)}


def _describe_array(items: Json, **constraints: int) -> Json:
    return {"type": "array", "items": items, **constraints}


def _describe_body(description: str, schema: Json, **extra: Any) -> Json:
    content = {"application/json": {"schema": schema, **extra}}
    return {"description": description, "content": content}


def _describe_request(model: ServedModel, max_rows: int) -> Json:
    def describe_list(items: Json) -> Json:
        return _describe_array(items, minItems=1, maxItems=max_rows)

    encoded = _describe_object({"b64": {"type": "string", "contentEncoding": "base64"}})
    text, class_name = {"maxLength": MAX_TEXT_LENGTH}, {"enum": model.schema.classes}
    values = {
        name: {"anyOf": [{"type": "string", **(text if name == "text" else class_name)}, encoded]}
        for name in model.input_names
    }
    row = _describe_object(values)
    columns = _describe_object({name: describe_list(x) for name, x in values.items()})
    if len(values) == 1:
        row = {"anyOf": [row, values["text"]]}
        columns = {"anyOf": [columns, describe_list(values["text"])]}
    signature = {"type": "string", "enum": SIGNATURE_NAMES, "default": DEFAULT_SIGNATURE}
    formats = {"instances": describe_list(row)}, {"inputs": columns}
    schema = {"oneOf": [_describe_object(x, signature_name=signature) for x in formats]}
    inputs = model.create_inputs(["What a day!"], model.schema.classes[-1])
    example = {"instances": [{name: column[0] for name, column in inputs.items()}]}
    return _describe_body("Texts, by row or by column.", schema, example=example)


def _describe_output(tensor_info: Json) -> Json:
    """Returns the schema of one row of a tensor."""
    schema: Json = {"type": _JSON_TYPES.get(tensor_info["dtype"], "number")}
    for _ in tensor_info["tensor_shape"]["dim"][1:]:
        schema = _describe_array(schema)
    return schema


def _describe_response(model: ServedModel) -> Json:
    schemas = []
    for name, signature in model.signatures.items():
        outputs = {key: _describe_output(x) for key, x in signature["outputs"].items()}
        rows = _describe_array(_describe_object(outputs))
        columns = _describe_object({key: _describe_array(x) for key, x in outputs.items()})
        for key, schema in {"predictions": rows, "outputs": columns}.items():
            schemas.append({"title": f"{name} {key}", **_describe_object({key: schema})})
    return _describe_body("The signature's outputs, in the request's format.", {"anyOf": schemas})


def _describe_get(summary: str) -> Json:
    response = _describe_body(summary, {"type": "object"})
    return {"get": {"summary": summary, "responses": {"200": response}}}


def _describe_predict(model: ServedModel, settings: ServerSettings) -> Json:
    errors = {
        "400": "The request is invalid.",
        "408": f"The body did not arrive within {settings.body_timeout:g} seconds.",
        "413": f"Over {settings.max_body_bytes:,} bytes or {settings.max_request_rows:,} texts.",
        "503": "The queue is full.",
    }
    error_schema = _describe_object({"error": {"type": "string"}})
    operation = {
        "summary": f"Predicts with the {model.predictor.task.NAME} model {model.name}.",
        "description": (
            f"Classes, in order: {', '.join(model.schema.classes)}. "
            f"Label columns, in order: {', '.join(model.schema.label_columns)}."
        ),
        "requestBody": {"required": True, **_describe_request(model, settings.max_request_rows)},
        "responses": {
            "200": _describe_response(model),
            **{status: _describe_body(text, error_schema) for status, text in errors.items()},
        },
    }
    return {"post": operation}


def create_description(models: Iterable[ServedModel], settings: ServerSettings) -> Json:
    paths = {"/health": _describe_get("The server's status and its models.")}
    for model in models:
        base = f"/v1/models/{urllib.parse.quote(model.name)}"
        for path in (base, f"{base}/versions/{VERSION}"):
            paths[f"{path}:predict"] = _describe_predict(model, settings)
            paths[path] = _describe_get(f"The status of {model.name}.")
            paths[f"{path}/metadata"] = _describe_get(f"The signatures of {model.name}.")
    info = {"title": "tf_sentiment", "version": "v1"}
    return {"openapi": "3.1.0", "info": info, "paths": paths}
