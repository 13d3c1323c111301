"""The server's page, which shows each model's predictions for a text or an uploaded file."""

import asyncio
import collections
import concurrent.futures
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route
from starlette.types import Message

from tf_sentiment.core.errors import UserError
from tf_sentiment.datasets.table import Table
from tf_sentiment.reporting import html
from tf_sentiment.serving.http.admission import BYTES_PER_REQUEST, AdmittedRequest, RequestQueue
from tf_sentiment.serving.http.served_model import ServedModel
from tf_sentiment.tasks.formatters import get_formatter
from tf_sentiment.tasks.task import Predictions
from tf_sentiment.text.readability import NO_LABEL_REASON
from tf_sentiment.workflows.demo_uploads import ENCODINGS, MAX_ROWS, FormFields, read_uploaded_texts

Entry = dict[str, Any]  # One row of a table on the page.
_POSTS = {
    "en": ["We tried the new noodle bar and it was fabulous", "The ferry was late again. Awful!"],
    "zh": ["这家火锅真好吃，大家都很满意", "火车晚点三个小时，太糟糕了"],
}
_REVIEWS = {
    "en": ["The risotto was delicious, but our waiter was rude.", "Kind staff and fair prices."],
    "zh": ["菜的味道很好，就是服务员态度太差。", "位置好找，环境干净，不过价格有点贵。"],
}


def _list_examples(models: Sequence[ServedModel]) -> list[str]:
    """A model that has recorded no training language gets the examples of every language."""
    examples = []
    for model in models:
        texts = _REVIEWS if len(model.schema.label_columns) > 1 else _POSTS
        examples += [x for code in model.schema.languages or texts for x in texts.get(code, [])]
    return list(dict.fromkeys(examples))


def _build_entries(
    model: ServedModel, texts: pd.Series, class_name: str, predictions: Predictions
) -> list[Entry]:
    formatter, inputs = get_formatter(model.predictor.task), texts.tolist()
    cells = {model.schema.columns[k]: v for k, v in model.create_inputs(inputs, class_name).items()}
    table = Table("The input", pd.DataFrame(cells, texts.index))
    highlights = formatter.get_highlights(inputs, predictions)
    entries = formatter.to_prediction_frame(table, predictions).to_dict("records")
    for entry in entries:
        index, column = texts.index.get_loc(entry["row"]), entry["label_column"]
        entry["model"], entry["heading"] = model.name, class_name or column
        entry["segments"] = html.split_highlights(inputs[index], highlights[index][column], 400)
        entry[NO_LABEL_REASON] = predictions[NO_LABEL_REASON][index]
    return entries


def _parse_fields(values: Mapping[str, Any]) -> FormFields:
    names = (field.name for field in dataclasses.fields(FormFields))
    return FormFields(
        **{x: values[x].replace("\r\n", "\n") for x in names if isinstance(values.get(x), str)}
    )


async def _read_form(request: Request, body: bytes) -> tuple[FormFields, tuple[str, bytes] | None]:
    """Returns the fields, and the name and content of any file."""

    async def receive_body() -> Message:
        return {"type": "http.request", "body": body}

    async with Request(request.scope, receive_body).form(max_part_size=len(body)) as form:
        upload = form.get("file")
        if isinstance(upload, UploadFile) and upload.filename:
            return _parse_fields(form), (upload.filename, await upload.read())
        return _parse_fields(form), None


class _Page:
    def __init__(self, models: Sequence[ServedModel], queue: RequestQueue) -> None:
        self._models, self._queue = models, queue
        # One thread keeps pandas off the event loop, and unpacks one file at a time.
        self._executor = concurrent.futures.ThreadPoolExecutor(1, "page")
        self._constants = {
            "title": "tf_sentiment",
            "model_names": [model.name for model in models],
            "examples": _list_examples(models),
            "encodings": ENCODINGS,
            "max_rows": min(MAX_ROWS, queue.settings.max_request_rows),
            "max_megabytes": f"{queue.settings.max_body_bytes / 1e6:g}",
        }

    async def _run_in_thread[T](self, function: Callable[..., T], *arguments: Any) -> T:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._executor, function, *arguments)

    async def _predict_entries(
        self, admitted: AdmittedRequest, texts: pd.Series
    ) -> dict[int, list[Entry]]:
        """Returns the entries by row number. A span model predicts once for each sentiment."""
        entries = collections.defaultdict(list)
        for model in self._models:
            for class_name in model.input_classes:
                inputs = model.create_inputs(texts.tolist(), class_name)
                predictions = await admitted.predict(model, inputs, detailed=True)
                arguments = model, texts, class_name, predictions
                for entry in await self._run_in_thread(_build_entries, *arguments):
                    entries[entry["row"]].append(entry)
        return entries

    async def handle_request(self, request: Request) -> HTMLResponse:
        """An example's link is a GET request with the parameter `text`."""
        fields, upload, entries = _parse_fields(request.query_params), None, {}
        message, status, headers = "", 200, None
        try:
            with self._queue.admit(request) as admitted:
                if request.method == "POST":
                    fields, upload = await _read_form(request, await admitted.read_body())
                elif fields.text:
                    admitted.reserve_bytes(BYTES_PER_REQUEST)
                if upload:
                    texts = await self._run_in_thread(read_uploaded_texts, *upload, fields)
                    admitted.reserve_bytes(sum(map(len, texts)))  # The file may be compressed.
                    entries = await self._predict_entries(admitted, texts)
                elif fields.text or request.method == "POST":
                    entries = await self._predict_entries(admitted, pd.Series([fields.text], [1]))
        except UserError as error:
            message, status = str(error), 400
        except HTTPException as error:
            message, status, headers = error.detail, error.status_code, error.headers
        values = {"fields": fields, "entries": entries, "error": message, "has_file": bool(upload)}
        page = html.render_template("demo.html", **self._constants, **values)
        return HTMLResponse(page, status, headers)


def create_page_route(models: Sequence[ServedModel], queue: RequestQueue) -> Route:
    return Route("/", _Page(models, queue).handle_request, methods=["GET", "POST"])
