"""Computes a transformer's frozen layers in int8 during training, once for each window."""

import collections
import concurrent.futures
import hashlib
import logging
import sqlite3
import threading
import weakref
from pathlib import Path

import numpy as np

from tf_sentiment.core import filesystem
from tf_sentiment.core.devices import count_cores
from tf_sentiment.encoders.transformer import TransformerEncoder
from tf_sentiment.serving.onnx.conversion import convert_encoder
from tf_sentiment.serving.onnx.session import ENCODER_INPUTS, TOKENS_PER_RUN, open_session

_log = logging.getLogger(__name__)


def _convert_layers(layer: TransformerEncoder, layer_count: int) -> bytes:
    # The conversion needs float32, and `layer` may compute in bfloat16.
    config = {"dtype": "float32", "num_layers": layer_count, "skip_initialization": True}
    copy = TransformerEncoder.from_config(layer.get_config() | config)
    copy.set_weights([x.numpy() for x in layer.weights[: len(copy.weights)]])
    return convert_encoder(copy, [layer_count], int8=True, normalize=False).SerializeToString()


def _hash_key(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()


def _hash_layers(layer: TransformerEncoder, layer_count: int) -> str:
    """Returns a digest of the architecture and the weights that the states depend on."""
    digest = hashlib.sha256(repr((layer.architecture, layer_count)).encode())
    trained_ids = {id(x) for block in layer.blocks[layer_count:] for x in block.weights}
    for weight in (x for x in layer.weights if id(x) not in trained_ids):
        digest.update(weight.numpy().tobytes())
    return digest.hexdigest()[:16]


class FrozenLayerCache:
    """A `FrozenStates.compute` for the first `layer_count` layers of `layer`.

    Only windows of equal length are computed together, so a window's states depend neither on its
    batch nor on whether they were cached. A resumed run therefore equals an uninterrupted one.

    Args:
        layer: An encoder that holds its initial weights.
        layer_count: The number of frozen layers.
        max_bytes: The capacity in memory. Windows that do not fit are computed at every use.
        directory: If set, it keeps every window's states instead, for other runs to share.
    """

    def __init__(
        self,
        layer: TransformerEncoder,
        layer_count: int,
        max_bytes: float,
        directory: Path | None = None,
    ) -> None:
        if directory:
            graph_path = directory / f"{_hash_layers(layer, layer_count)}.onnx"
            if not graph_path.exists():
                filesystem.write_bytes(graph_path, _convert_layers(layer, layer_count))
            graph, location = graph_path.read_bytes(), str(graph_path.with_suffix(".sqlite"))
        else:
            graph, location = _convert_layers(layer, layer_count), ":memory:"
        self._session = open_session(graph)
        self._hidden_dim = layer.architecture.hidden_dim
        self._free_bytes = np.inf if directory else max_bytes
        # A pre-norm transformer's states can exceed the range of float16.
        self.dtype = np.float32 if layer.architecture.pre_norm else np.float16
        self._database = sqlite3.connect(location, timeout=60, check_same_thread=False)
        weakref.finalize(self, self._database.close)
        self._lock = threading.Lock()  # Validation calls this from one thread per core.
        self._database.execute("CREATE TABLE IF NOT EXISTS states (key PRIMARY KEY, value)")

    def _read_states(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        query = "SELECT value FROM states WHERE key = ?"
        with self._lock:
            rows = {x: self._database.execute(query, [_hash_key(x)]).fetchone() for x in keys}
        shape = -1, self._hidden_dim
        return {key: np.frombuffer(x[0], self.dtype).reshape(shape) for key, x in rows.items() if x}

    def _write_states(self, windows: dict[bytes, np.ndarray]) -> None:
        statement = "INSERT OR IGNORE INTO states VALUES (?, ?)"
        try:
            with self._lock, self._database:
                for key, states in windows.items():
                    if states.nbytes <= self._free_bytes:
                        self._database.execute(statement, [_hash_key(key), states.tobytes()])
                        self._free_bytes -= states.nbytes
        except sqlite3.OperationalError as error:
            _log.warning(f"The frozen layers' cache stops growing: {error}.")
            self._free_bytes = 0

    def _encode_windows(self, keys: list[bytes]) -> dict[bytes, np.ndarray]:
        """A key holds a window's int32 token ids, then its segment ids."""
        ids = np.frombuffer(b"".join(keys), np.int32).reshape(len(keys), 2, -1).swapaxes(0, 1)
        source = np.arange(ids[0].size, dtype=np.int32).reshape(ids[0].shape)
        feed = dict(zip(ENCODER_INPUTS, (source, source >= 0, *ids), strict=True))
        windows = np.split(self._session.run(None, feed)[1], len(keys))
        return {key: x.astype(self.dtype) for key, x in zip(keys, windows, strict=True)}

    def __call__(self, source: np.ndarray, mask: np.ndarray, *ids: np.ndarray) -> np.ndarray:
        flat_ids = np.stack([x.ravel() for x in ids])
        keys = [flat_ids[:, x[y]].tobytes() for x, y in zip(source, mask, strict=True) if y.any()]
        cached, missing = self._read_states(keys), collections.defaultdict(list)
        for key in (x for x in dict.fromkeys(keys) if x not in cached):
            missing[len(key) // flat_ids[:, 0].nbytes].append(key)
        runs = []
        for length, group in sorted(missing.items(), reverse=True):
            size = max(TOKENS_PER_RUN // length, 1)
            runs += [group[start : start + size] for start in range(0, len(group), size)]
        with concurrent.futures.ThreadPoolExecutor(count_cores()) as pool:
            results = list(pool.map(self._encode_windows, runs))
        computed = {key: states for result in results for key, states in result.items()}
        self._write_states(computed)
        windows = map((cached | computed).__getitem__, keys)
        return np.concatenate([np.zeros((0, self._hidden_dim), self.dtype), *windows])
