"""The ASGI application: TensorFlow Serving's routes, `/health` and `/openapi.json`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import orjson
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from tf_sentiment.core.errors import UserError, format_list
from tf_sentiment.core.run_format import DETAILED_SIGNATURE
from tf_sentiment.serving.http import openapi, protocol
from tf_sentiment.serving.http.admission import RequestQueue
from tf_sentiment.serving.http.served_model import VERSION, ServedModel

_MODEL_PATH = re.compile(r"/v1/models/([^/]+?)(?:/versions/0*(\d+))?(:[a-z]+|/metadata)?")
_MODEL_STATUS = {
    "model_version_status": [
        {
            "version": VERSION,
            "state": "AVAILABLE",
            "status": {"error_code": "OK", "error_message": ""},
        }
    ]
}


def _create_response(
    content: Any, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(orjson.dumps(content), status, headers, "application/json")


async def _handle_error(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _create_response({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, UserError | ClientDisconnect):
        return _create_response({"error": str(error)}, 400)
    return _create_response({"error": "The server failed. Its log has the cause."}, 500)


class _Endpoints:
    def __init__(self, models: Sequence[ServedModel], queue: RequestQueue) -> None:
        self._models, self._queue = {model.name: model for model in models}, queue
        self._description = openapi.create_description(models, queue.settings)

    def _find_model(self, name: str, version: str | None) -> ServedModel:
        if name in self._models and version in (None, VERSION):
            return self._models[name]
        servable = f"Specific({name}, {version})" if version else f"Latest({name})"
        raise HTTPException(
            404,
            f"Servable not found for request: {servable}. This server has version {VERSION} of "
            f"{format_list(self._models)}.",
        )

    async def _predict(self, request: Request, model: ServedModel) -> Response:
        with self._queue.admit(request) as admitted:
            parsed = protocol.parse_request(await admitted.read_body(), model.input_names)
            detailed = parsed.signature_name == DETAILED_SIGNATURE
            inputs = model.schema.normalize_inputs(parsed.inputs)
            predictions = await admitted.predict(model, inputs, detailed)
        output_names = sorted(model.signatures[parsed.signature_name]["outputs"])
        return _create_response(protocol.format_response(parsed, predictions, output_names))

    async def handle_model_request(self, request: Request) -> Response:
        path = request.scope["path"]
        match = _MODEL_PATH.fullmatch(path)
        methods = ("POST", ":predict"), ("GET", None), ("GET", "/metadata")
        if not match or (request.method, match[3]) not in methods:
            raise UserError(
                f"Malformed request: {request.method} {path}. Use POST /v1/models/NAME:predict, "
                "GET /v1/models/NAME or GET /v1/models/NAME/metadata."
            )
        model = self._find_model(match[1], match[2])
        if request.method == "POST":
            return await self._predict(request, model)
        if not match[3]:
            return _create_response(_MODEL_STATUS)
        model_spec = {"name": model.name, "signature_name": "", "version": VERSION}
        metadata = {"signature_def": {"signature_def": model.signatures}}
        return _create_response({"model_spec": model_spec, "metadata": metadata})

    async def get_health(self, _: Request) -> Response:
        models = {
            name: {"task": model.predictor.task.NAME, "int8": model.predictor.is_int8}
            for name, model in self._models.items()
        }
        queue_bytes = self._queue.reserved_bytes
        return _create_response({"status": "ok", "models": models, "queue_bytes": queue_bytes})

    async def get_description(self, _: Request) -> Response:
        return _create_response(self._description)


def create_application(
    models: Sequence[ServedModel], queue: RequestQueue, *extra_routes: Route
) -> Starlette:
    endpoints = _Endpoints(models, queue)
    routes = [
        Route("/v1/{path:path}", endpoints.handle_model_request, methods=["GET", "POST"]),
        Route("/health", endpoints.get_health),
        Route("/openapi.json", endpoints.get_description),
        *extra_routes,
    ]
    error_types = HTTPException, UserError, ClientDisconnect, Exception
    return Starlette(routes=routes, exception_handlers=dict.fromkeys(error_types, _handle_error))
