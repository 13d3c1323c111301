"""Applies the server's limits to a request, from its first byte to its predictions."""

import asyncio
import contextlib
import zlib
from collections.abc import Iterator

from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from tf_sentiment.serving.http.batcher import Batcher
from tf_sentiment.serving.http.served_model import ServedModel
from tf_sentiment.serving.http.settings import ServerSettings
from tf_sentiment.tasks.schemas.base import Inputs
from tf_sentiment.tasks.task import Predictions

# Allowances, beyond the body, for a connection's objects and for a row's predictions.
BYTES_PER_REQUEST, BYTES_PER_ROW = 16_000, 1000


class RequestQueue:
    """The unanswered requests of all models, whose total size is `reserved_bytes`."""

    def __init__(self, settings: ServerSettings) -> None:
        self.settings, self.batcher = settings, Batcher(settings.max_batch_bytes)
        self.reserved_bytes = 0

    @contextlib.contextmanager
    def admit(self, request: Request) -> Iterator["AdmittedRequest"]:
        admitted = AdmittedRequest(self, request)
        try:
            yield admitted
        finally:
            self.reserved_bytes -= admitted.reserved_bytes


class AdmittedRequest:
    """Its methods raise `HTTPException` at a limit, and `ClientDisconnect`."""

    def __init__(self, queue: RequestQueue, request: Request) -> None:
        self._queue, self._request, self._settings = queue, request, queue.settings
        self.reserved_bytes = 0

    def _check_capacity(self, byte_count: int) -> None:
        """A request that is alone always fits, since retrying it could not succeed otherwise."""
        total = self._queue.reserved_bytes
        if total + byte_count > self._settings.max_queue_bytes and total > self.reserved_bytes:
            message = "The server's queue is full. Try again in a moment."
            raise HTTPException(503, message, {"Retry-After": "1"})

    def reserve_bytes(self, byte_count: int) -> None:
        self._check_capacity(byte_count)
        self._queue.reserved_bytes += byte_count
        self.reserved_bytes += byte_count

    def _check_body_size(self, byte_count: int) -> None:
        if byte_count > (limit := self._settings.max_body_bytes):
            message = f"The request exceeds the limit of {limit:,} bytes. Send less at a time."
            raise HTTPException(413, message)

    def _decompress_body(self, body: bytes) -> bytes:
        try:
            decompressor = zlib.decompressobj(wbits=zlib.MAX_WBITS | 16)
            body = decompressor.decompress(body, self._settings.max_body_bytes + 1)
        except zlib.error as error:
            raise HTTPException(400, f"The body is not valid gzip data: {error}.") from error
        self._check_body_size(len(body))
        self.reserve_bytes(len(body))
        return body

    async def read_body(self) -> bytes:
        """Reserves bytes only as they arrive, so that a declared length cannot fill the queue."""
        headers, timeout = self._request.headers, self._settings.body_timeout
        declared_size = int(headers.get("content-length", 0))
        self._check_body_size(declared_size)
        self.reserve_bytes(BYTES_PER_REQUEST)
        self._check_capacity(declared_size)
        body = bytearray()
        try:
            async with asyncio.timeout(timeout):
                async for chunk in self._request.stream():
                    self._check_body_size(len(body) + len(chunk))
                    self.reserve_bytes(len(chunk))
                    body += chunk
        except TimeoutError as error:
            message = f"The request body did not arrive within {timeout:g} seconds."
            raise HTTPException(408, message, {"Connection": "close"}) from error
        is_compressed = headers.get("content-encoding") == "gzip"
        return self._decompress_body(bytes(body)) if is_compressed else bytes(body)

    async def _wait_for_disconnect(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass

    async def predict(self, model: ServedModel, inputs: Inputs, detailed: bool) -> Predictions:
        """Validates `inputs`, which must have at least one row, before they join a batch."""
        row_count, limit = len(inputs["text"]), self._settings.max_request_rows
        if row_count > limit:
            message = f"The request has {row_count:,} texts, and the limit is {limit:,}. Split it."
            raise HTTPException(413, message)
        model.schema.check_inputs(inputs, "The request", range(1, row_count + 1))
        self.reserve_bytes(row_count * BYTES_PER_ROW)
        future = self._queue.batcher.submit(model.predict_batch, inputs, detailed)
        disconnect = asyncio.create_task(self._wait_for_disconnect())
        disconnect.add_done_callback(lambda _: future.cancel())
        try:
            return await future
        except asyncio.CancelledError:
            if disconnect.done():
                raise ClientDisconnect from None
            raise
        finally:
            disconnect.cancel()
