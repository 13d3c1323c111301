"""`tf.custom_gradient`, with a scope that omits the gradient from an exported graph."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

import tensorflow as tf

_IS_OMITTED = contextvars.ContextVar("omits_custom_gradients", default=False)


@contextlib.contextmanager
def omit_custom_gradients() -> Iterator[None]:
    """Applies while tracing. TensorFlow warns when it loads a graph that refers to one."""
    token = _IS_OMITTED.set(True)
    try:
        yield
    finally:
        _IS_OMITTED.reset(token)


def are_gradients_omitted() -> bool:
    return _IS_OMITTED.get()


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    return (lambda *x: function(*x)[0]) if _IS_OMITTED.get() else tf.custom_gradient(function)
