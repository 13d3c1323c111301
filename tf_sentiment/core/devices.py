"""Detects GPUs, and the fastest precision that the host supports."""

import functools
import os
from pathlib import Path

import joblib
import tensorflow as tf

from tf_sentiment.core.gpu_diagnosis import warn_if_gpu_unusable


def _has_bfloat16_cpu() -> bool:
    """Whether oneDNN can use bfloat16 instructions. Emulated bfloat16 is slower than float32."""
    max_isa = os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "ALL"))
    cpu_info = Path("/proc/cpuinfo")
    return (
        any(isa in max_isa.upper() for isa in ("ALL", "DEFAULT", "BF16", "FP16", "AMX", "AVX10"))
        and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"
        and cpu_info.exists()
        and "avx512_bf16" in cpu_info.read_text()
    )


def has_gpu() -> bool:
    """Returns whether TensorFlow has a GPU. Warns once if one is present but unusable."""
    warn_if_gpu_unusable()
    return bool(tf.config.get_visible_devices("GPU"))


def choose_precision() -> str:
    """Returns the fastest precision of the visible GPUs, or of the CPU if there are none."""
    gpus = tf.config.get_visible_devices("GPU")
    if not gpus:
        return "bfloat16" if _has_bfloat16_cpu() else "float32"
    details = map(tf.config.experimental.get_device_details, gpus)
    major_version = min(detail.get("compute_capability", (0, 0))[0] for detail in details)
    return "bfloat16" if major_version >= 8 else "float16" if major_version == 7 else "float32"


@functools.cache
def count_cores() -> int:
    """Returns the CPU cores that this process may use, within its affinity and its cgroup quota."""
    return joblib.cpu_count()
