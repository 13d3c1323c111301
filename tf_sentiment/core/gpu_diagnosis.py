"""Explains why TensorFlow does not use an NVIDIA GPU that is present."""

import functools
import logging
import os
import re
from importlib import metadata
from pathlib import Path

_log = logging.getLogger(__name__)

_FILESYSTEM_ROOT = Path("/")
_NVIDIA_PCI_VENDOR = "0x10de"
_DISPLAY_PCI_CLASS_PREFIX = "0x03"  # VGA and 3D controllers.
# The second pattern is the location inside a container on WSL2.
_WSL_DRIVER_PATTERNS = ("usr/lib/wsl/lib/libcuda.so*", "usr/lib/wsl/drivers/*/libcuda.so*")


def _are_gpus_hidden() -> bool:
    """Whether CUDA_VISIBLE_DEVICES selects no device. Slurm sets `NoDevFiles` for CPU jobs."""
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip()
    return visible_devices in ("", "NoDevFiles") or visible_devices.startswith("-")


def _has_gpu_device_node() -> bool:
    """Whether this process may open a GPU.

    /proc/driver/nvidia is not evidence: it lists the host's GPUs in containers that have none.
    """
    device_directory = _FILESYSTEM_ROOT / "dev"
    if any(os.access(node, os.R_OK | os.W_OK) for node in device_directory.glob("nvidia[0-9]*")):
        return True
    # WSL2 exposes the GPUs of all vendors as /dev/dxg. Only NVIDIA's driver provides libcuda.
    return (device_directory / "dxg").exists() and any(
        any(_FILESYSTEM_ROOT.glob(pattern)) for pattern in _WSL_DRIVER_PATTERNS
    )


def _has_gpu_without_driver() -> bool:
    """Whether an NVIDIA GPU on the PCI bus is bound to no kernel driver, or to nouveau."""
    for device in _FILESYSTEM_ROOT.glob("sys/bus/pci/devices/*"):
        if (device / "vendor").read_text().strip() != _NVIDIA_PCI_VENDOR:
            continue
        is_gpu = (device / "class").read_text().startswith(_DISPLAY_PCI_CLASS_PREFIX)
        driver = device / "driver"
        if is_gpu and (not driver.is_symlink() or driver.readlink().name == "nouveau"):
            return True
    return False


def _are_cuda_packages_installed() -> bool:
    """Whether every distribution in TensorFlow's `and-cuda` extra is installed."""
    try:
        for requirement in metadata.requires("tensorflow") or []:
            if "and-cuda" in requirement:
                metadata.version(re.split(r"[^\w.-]", requirement)[0])
    except metadata.PackageNotFoundError:
        return False
    return True


def _find_remedy() -> str | None:
    """Returns None unless a GPU is present, is not hidden, and is unknown to TensorFlow."""
    if _are_gpus_hidden():
        return None
    has_device_node = _has_gpu_device_node()
    if not has_device_node and not _has_gpu_without_driver():
        return None

    import tensorflow as tf  # Imported late, so that start_tensorflow can run first.

    # Physical devices include those that tf.config.set_visible_devices hides.
    if tf.config.list_physical_devices("GPU"):
        return None
    if not has_device_node:
        return "Install the NVIDIA driver, and check it with `nvidia-smi`."
    install_command = f"`pip install 'tensorflow[and-cuda]=={tf.__version__}'`"
    if not tf.test.is_built_with_cuda():
        return f"This TensorFlow build has no CUDA support: uninstall it and run {install_command}."
    if not _are_cuda_packages_installed():
        return f"Install the CUDA libraries with {install_command}."
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    selection = f" and CUDA_VISIBLE_DEVICES={visible_devices}" if visible_devices else ""
    return (
        f"Check the driver{selection} with `nvidia-smi`, and set TF_CPP_MIN_LOG_LEVEL=0 to see "
        "TensorFlow's error."
    )


@functools.cache  # At most one check and one warning per process.
def warn_if_gpu_unusable() -> None:
    """Logs one line with the remedy if an NVIDIA GPU is present but TensorFlow cannot use it."""
    try:
        remedy = _find_remedy()
    except OSError:  # A sandbox may deny access to /dev or /sys, which must not stop the run.
        return
    if remedy:
        _log.warning(f"TensorFlow cannot use this host's NVIDIA GPU, so it uses the CPU. {remedy}")
