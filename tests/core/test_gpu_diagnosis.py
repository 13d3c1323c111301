"""Fake /dev and /sys trees, and a mocked TensorFlow device list."""

import logging
import os
from importlib import metadata

import pytest
import tensorflow as tf

from tf_sentiment.core import gpu_diagnosis

INSTALL_COMMAND = f"pip install 'tensorflow[and-cuda]=={tf.__version__}'"


@pytest.fixture
def root(tmp_path, monkeypatch):
    """An empty file system, with a CUDA build of TensorFlow that finds no CUDA library or GPU."""

    def raise_not_found(name):
        raise metadata.PackageNotFoundError(name)

    requirements = ["numpy>=1.26.0", 'nvidia-cudnn-cu12<10.0,>=9.3; extra == "and-cuda"']
    monkeypatch.setattr(gpu_diagnosis, "_FILESYSTEM_ROOT", tmp_path)
    monkeypatch.setattr(metadata, "requires", lambda name: requirements)
    monkeypatch.setattr(metadata, "version", raise_not_found)
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda device_type: [])
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpu_diagnosis.warn_if_gpu_unusable.cache_clear()
    yield tmp_path
    gpu_diagnosis.warn_if_gpu_unusable.cache_clear()


@pytest.fixture
def collect_warnings(caplog, monkeypatch):
    """Returns a function that runs the check twice and returns the logged messages."""
    logger = logging.getLogger("tf_sentiment")
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    monkeypatch.setattr(logger, "propagate", False)

    def run_check():
        gpu_diagnosis.warn_if_gpu_unusable()
        gpu_diagnosis.warn_if_gpu_unusable()
        assert all(record.levelno == logging.WARNING for record in caplog.records)
        return caplog.messages

    return run_check


def create_files(root, *paths):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).touch()


def create_pci_device(root, vendor="0x10de", device_class="0x030200", driver=None):
    directory = root / "sys/bus/pci/devices/0000:01:00.0"
    directory.mkdir(parents=True)
    (directory / "vendor").write_text(f"{vendor}\n")
    (directory / "class").write_text(f"{device_class}\n")
    if driver:
        (directory / "driver").symlink_to(f"../../drivers/{driver}")
    return directory


@pytest.mark.parametrize(
    "paths",
    [
        ["dev/nvidia0"],
        ["dev/nvidia5"],  # A container keeps the host's device index.
        ["dev/dxg", "usr/lib/wsl/lib/libcuda.so.1"],
        ["dev/dxg", "usr/lib/wsl/drivers/nv_dispi.inf_amd64/libcuda.so.1.1"],
    ],
)
def test_missing_cuda_libraries_log_one_line(root, collect_warnings, paths):
    create_files(root, *paths)
    (message,) = collect_warnings()
    assert "uses the CPU" in message and INSTALL_COMMAND in message and "\n" not in message


@pytest.mark.parametrize(
    "paths",
    [
        [],
        ["dev/nvidiactl", "dev/nvidia-uvm"],
        ["proc/driver/nvidia/gpus/0000:01:00.0/information"],  # A container without GPU access.
        ["dev/dxg", "usr/lib/wsl/lib/libd3d12.so"],  # WSL2 with another vendor's GPU.
    ],
)
def test_no_warning_without_nvidia_gpu(root, collect_warnings, paths):
    create_files(root, *paths)
    assert collect_warnings() == []


@pytest.mark.parametrize("value", ["", " ", "-1", "-1,0", "NoDevFiles"])
def test_no_warning_when_environment_hides_gpus(root, collect_warnings, monkeypatch, value):
    create_files(root, "dev/nvidia0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert collect_warnings() == []


@pytest.mark.parametrize("visible_devices", [["GPU:0"], []])
def test_no_warning_when_tensorflow_lists_gpu(root, collect_warnings, monkeypatch, visible_devices):
    create_files(root, "dev/nvidia0")
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda device_type: ["GPU:0"])
    monkeypatch.setattr(tf.config, "get_visible_devices", lambda device_type: visible_devices)
    assert collect_warnings() == []


def test_no_warning_when_device_access_is_denied(root, collect_warnings, monkeypatch):
    create_files(root, "dev/nvidia0")
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert collect_warnings() == []


@pytest.mark.parametrize("driver", [None, "nouveau"])
def test_missing_driver_is_reported(root, collect_warnings, driver):
    create_pci_device(root, driver=driver)
    (message,) = collect_warnings()
    assert "Install the NVIDIA driver" in message


@pytest.mark.parametrize(
    "attributes",
    [
        {"driver": "nvidia"},  # The host's GPU, as a container without GPU access sees it.
        {"driver": "vfio-pci"},  # Reserved for a virtual machine.
        {"vendor": "0x1002"},
        {"device_class": "0x040300"},  # An audio controller.
    ],
)
def test_other_pci_devices_are_ignored(root, collect_warnings, attributes):
    create_pci_device(root, **attributes)
    assert collect_warnings() == []


def test_unreadable_sysfs_is_ignored(root, collect_warnings):
    (create_pci_device(root) / "vendor").unlink()
    assert collect_warnings() == []


def test_build_without_cuda_is_reported(root, collect_warnings, monkeypatch):
    create_files(root, "dev/nvidia0")
    monkeypatch.setattr(tf.test, "is_built_with_cuda", lambda: False)
    (message,) = collect_warnings()
    assert "no CUDA support" in message and INSTALL_COMMAND in message


def test_installed_cuda_libraries_are_not_suggested(root, collect_warnings, monkeypatch):
    create_files(root, "dev/nvidia0")
    monkeypatch.setattr(metadata, "version", {"nvidia-cudnn-cu12": "9.10"}.__getitem__)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7")
    (message,) = collect_warnings()
    assert "CUDA_VISIBLE_DEVICES=7" in message and "TF_CPP_MIN_LOG_LEVEL=0" in message
    assert "pip install" not in message
