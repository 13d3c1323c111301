"""The dtype policy under which layers are created."""

import contextlib
from collections.abc import Iterator

import keras


@contextlib.contextmanager
def precision_scope(precision: str) -> Iterator[None]:
    """Layers created in this scope compute in `precision`. Their weights are always float32."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)
