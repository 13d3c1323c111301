"""Disables the telemetry of dependencies, which read these variables when they are imported."""

import os

_OPT_OUT_VARIABLES = {
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime, which tf2onnx also imports.
    "HF_HUB_DISABLE_TELEMETRY": "1",  # The hub client, and its Xet transfers.
}


def disable_telemetry() -> None:
    """Sets each opt-out environment variable that is not set already."""
    for name, value in _OPT_OUT_VARIABLES.items():
        os.environ.setdefault(name, value)
