"""Reads `pytorch_model.bin` without PyTorch, and without executing code from the pickle.

The file is a pickle, bare or in a zip archive. The unpickler resolves only the globals that a
state dict needs, each to a safe substitute.
"""

import collections
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from tf_sentiment.core.errors import UserError

_STORAGE_DTYPES = {
    "FloatStorage": np.float32,
    "DoubleStorage": np.float64,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
    "IntStorage": np.int32,
    "BoolStorage": np.bool_,
    "ByteStorage": np.uint8,
}


class _TensorView(NamedTuple):
    storage_key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file, encoding="utf-8")
        self._path = path
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGE_DTYPES:
            return name
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch._utils" and name in ("_rebuild_tensor", "_rebuild_tensor_v2"):
            return lambda *arguments: _TensorView(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda view, *_: view
        raise UserError(
            f"{self._path} references {module}.{name}, so it is not a plain state dict "
            "and was not loaded. Use a copy saved as safetensors."
        )

    def persistent_load(self, pid: Any) -> str:
        _, storage_type, key, *_ = pid
        self.dtypes[key] = np.dtype(_STORAGE_DTYPES[storage_type])
        return key


def read_torch_file(path: Path) -> dict[str, np.ndarray]:
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        if is_zip:
            archive = zipfile.ZipFile(file)
            root = archive.namelist()[0].split("/")[0]
            unpickler = _RestrictedUnpickler(archive.open(f"{root}/data.pkl"), path)
            views = unpickler.load()
            storages = {key: archive.read(f"{root}/data/{key}") for key in unpickler.dtypes}
        else:  # Before PyTorch 1.6: five pickles, then length-prefixed storages.
            for _ in ("magic number", "version", "system"):
                _RestrictedUnpickler(file, path).load()
            unpickler = _RestrictedUnpickler(file, path)
            views = unpickler.load()
            storages = {}
            for key in _RestrictedUnpickler(file, path).load():
                element_count = int.from_bytes(file.read(8), "little")
                storages[key] = file.read(element_count * unpickler.dtypes[key].itemsize)

    def create_array(view: _TensorView) -> np.ndarray:
        dtype = unpickler.dtypes[view.storage_key]
        strides = [stride * dtype.itemsize for stride in view.strides]
        offset = view.offset * dtype.itemsize
        return np.ndarray(view.shape, dtype, storages[view.storage_key], offset, strides)

    return {name: create_array(x) for name, x in views.items() if isinstance(x, _TensorView)}
