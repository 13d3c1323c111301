"""The reference for `serve`: FastAPI and uvicorn around the transformers pipeline.

python -m experiments.benchmarks.hf_server ENCODER LAYER_COUNT PRECISION THREAD_COUNT

Speed does not depend on the weights' values, so the head is left untrained.
"""

import gc
import socket
import sys
from typing import Any

import fastapi
import torch
import transformers
import uvicorn


def _create_application(encoder: str, layer_count: int, precision: str) -> fastapi.FastAPI:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    config = {"num_hidden_layers": layer_count} if layer_count else {}
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        encoder, dtype=precision, **config
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    classify = transformers.pipeline(
        "text-classification", model, tokenizer=tokenizer, device="cpu"
    )
    max_length = min(model.config.max_position_embeddings, 512)
    application = fastapi.FastAPI()

    # Predicting on the event loop serves requests in order, with no contention for the cores.
    @application.post("/v1/models/{name}:predict")
    async def predict(request: fastapi.Request) -> dict[str, Any]:
        (instance,) = (await request.json())["instances"]
        pair = {"text": instance["text"], "text_pair": instance.get("sentiment")}
        return {"predictions": classify([pair], truncation=True, max_length=max_length)}

    return application


def main(encoder: str, layer_count: str, precision: str, thread_count: str) -> None:
    torch.set_num_threads(int(thread_count))
    application = _create_application(encoder, int(layer_count), precision)
    gc.freeze()  # The commands do this, so both sides do.
    config = uvicorn.Config(application, http="httptools", log_level="warning", access_log=False)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(config).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
