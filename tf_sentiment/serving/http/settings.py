"""The server's address and limits. Does not import TensorFlow."""

from dataclasses import dataclass

from tf_sentiment.settings import ValidatedSettings, setting


@dataclass(frozen=True, kw_only=True)
class ServerSettings(ValidatedSettings):
    host: str = setting(
        "127.0.0.1", "The address to listen on. 0.0.0.0 admits every host, with no authentication."
    )
    port: int = setting(8501, "The port to listen on. 0 selects a free port.", least=0, below=65536)
    max_body_bytes: int = setting(5_000_000, "A larger request body gets status 413.", least=1)
    max_request_rows: int = setting(10_000, "A request with more texts gets status 413.", least=1)
    max_queue_bytes: int = setting(
        32_000_000, "Total size of the unanswered requests. Further ones get status 503.", least=1
    )
    max_batch_bytes: int = setting(
        8000, "Text in one batch. A larger request alternates with the other requests.", least=1
    )
    body_timeout: float = setting(
        30.0, "Seconds in which a request body must arrive, or it gets status 408.", above=0
    )
