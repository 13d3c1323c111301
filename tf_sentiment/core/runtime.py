"""Imports TensorFlow, after setting the environment defaults that decide speed and results."""

import contextlib
import hashlib
import importlib
import os
import platform
import sys
from collections.abc import Callable
from importlib import metadata
from pathlib import Path

_GPU_DRIVER_NODES = (Path("/dev/nvidiactl"), Path("/dev/dxg"))
_GPU_DESCRIPTIONS = Path("/proc/driver/nvidia/gpus")
# Matrix multiplications go to cuBLAS, instead of to kernels that XLA generates and times.
_XLA_GPU_FLAGS = ("--xla_gpu_enable_triton_gemm=false", "--xla_gpu_autotune_level=0")
_MAX_CACHED_PROGRAMS = 100
ImportScope = Callable[[], contextlib.AbstractContextManager[None]]
_import_scope: ImportScope = contextlib.nullcontext


def _prepend_flags(variable: str, *flags: str) -> None:
    """Adds the flags that the environment variable does not set already."""
    existing = os.environ.get(variable, "")
    if existing.strip() and not existing.strip().startswith("--"):  # It names a file of flags.
        return
    missing = [flag for flag in flags if flag.partition("=")[0] not in existing]
    os.environ[variable] = " ".join([*missing, existing]).strip()


def _create_compilation_cache(gpu_models: list[str]) -> Path | None:
    """Returns a writable directory for this TensorFlow and these GPUs. Deletes old programs."""
    # TensorFlow's key covers only the program, though it compiles for one GPU model.
    identity = [*gpu_models, os.environ["XLA_FLAGS"], metadata.version("tensorflow")]
    if len(set(gpu_models)) > 1:
        identity.append(os.environ.get("CUDA_VISIBLE_DEVICES", ""))
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tf_sentiment/xla"
    directory = root / hashlib.sha256(repr(identity).encode()).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    programs = sorted(root.glob("*/*.pb"), key=lambda path: path.stat().st_mtime)
    for path in programs[:-_MAX_CACHED_PROGRAMS]:
        path.unlink(missing_ok=True)
    return directory if os.access(directory, os.W_OK) else None


def _configure_gpu_compiler() -> None:
    """On a host with NVIDIA GPUs, shortens XLA's compilation and caches its programs on disk."""
    if not any(path.exists() for path in _GPU_DRIVER_NODES):
        return
    _prepend_flags("XLA_FLAGS", *_XLA_GPU_FLAGS)
    with contextlib.suppress(OSError, RuntimeError, metadata.PackageNotFoundError):
        descriptions = sorted(_GPU_DESCRIPTIONS.glob("*/information"))
        # WSL2 and some sandboxes have no descriptions, so the host name replaces them.
        gpu_models = [x.read_text().partition("\n")[0] for x in descriptions] or [platform.node()]
        if directory := _create_compilation_cache(gpu_models):
            _prepend_flags(
                "TF_XLA_FLAGS",
                f'--tf_xla_persistent_cache_directory="{directory}"',
                "--tf_xla_persistent_cache_device_types=GPU",
            )


def set_import_scope(scope: ImportScope) -> None:
    """Makes `start_tensorflow` import within `scope()`. The commands use it to silence the log."""
    global _import_scope
    _import_scope = scope


def start_tensorflow() -> None:
    """Does nothing if the process has imported TensorFlow already."""
    if "tensorflow" in sys.modules:
        return
    os.environ["KERAS_BACKEND"] = "tensorflow"
    _configure_gpu_compiler()
    if platform.machine() == "x86_64":
        # TensorFlow disables oneDNN on CPUs with only AVX2, although it is faster there too.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    with _import_scope():
        importlib.import_module("tensorflow")
