"""Detects a process that was forked while TensorFlow was running, in which any op would hang."""

import os
import sys

from tf_sentiment.core.errors import UserError

_is_forked_after_start = False


def _record_fork() -> None:
    """A child inherits the thread pools of TensorFlow's eager context, but not their threads."""
    global _is_forked_after_start
    module = sys.modules.get("tensorflow.python.eager.context")
    context = module.context_safe() if module else None
    _is_forked_after_start = context is not None and context._context_handle is not None


def check_not_forked() -> None:
    if _is_forked_after_start:
        raise UserError(
            "This process was forked after TensorFlow had started, so TensorFlow cannot run in it. "
            'Use multiprocessing.get_context("spawn"), or load the model only after the fork.'
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
