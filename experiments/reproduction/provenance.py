"""The library versions and the hardware that a measurement was made with."""

import functools
import importlib.metadata
import os
import platform
from typing import Any

import tf_sentiment


@functools.cache
def get_provenance(*extra_packages: str) -> dict[str, Any]:
    """A package in `extra_packages` that is not installed has the version `None`."""
    import tensorflow as tf

    from tf_sentiment.core.devices import choose_precision

    # Of two installed versions, Python imports the first on its path.
    installed = {x.name: x.version for x in reversed([*importlib.metadata.distributions()])}
    devices = (x for x in tf.config.get_visible_devices() if x.device_type != "CPU")
    return {
        "versions": {
            "python": platform.python_version(),
            "tf_sentiment": tf_sentiment.__version__,
            "tensorflow": tf.__version__,
            **{name: installed.get(name) for name in ("keras", *extra_packages)},
        },
        "hardware": {
            "architecture": platform.machine(),
            "cores": os.cpu_count(),
            "accelerators": [
                tf.config.experimental.get_device_details(x).get("device_name", x.device_type)
                for x in devices
            ],
            "fastest_precision": choose_precision(),
        },
    }
