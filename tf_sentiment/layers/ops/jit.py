"""Compiles a sequence of elementwise ops into one XLA kernel, forward and backward.

On a CPU, compiling an entire step loses oneDNN's bfloat16 matrix multiplications, so only the ops
between them are compiled. XLA compiles once per input shape, which a short run does not amortize.
"""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import tensorflow as tf
from tensorflow.python.framework.ops import uid

_NAME_ALIGNMENT = 2**18


class JitOptions(NamedTuple):
    enabled: bool = True
    buckets_per_doubling: int = 16  # More buckets mean more compilation and less padding.


_JIT_OPTIONS = contextvars.ContextVar("jit_options", default=JitOptions())  # noqa: B039
get_jit_options = _JIT_OPTIONS.get


@contextlib.contextmanager
def jit_scope(options: JitOptions) -> Iterator[None]:
    """Applies `options` to every `maybe_jit_compile` function that this thread traces."""
    token = _JIT_OPTIONS.set(options)
    try:
        yield
    finally:
        _JIT_OPTIONS.reset(token)


def align_function_names() -> None:
    """Makes the names of the functions that are traced next independent of earlier work.

    TensorFlow ends each name with a counter that every eager tensor advances, and its persistent
    compilation cache hashes those names. A resumed run would otherwise always miss the cache.
    """
    for _ in range(-uid() % _NAME_ALIGNMENT):
        uid()


def maybe_jit_compile(function: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `function` as a single op, which XLA compiles unless `jit_scope` disables that."""
    compiled = tf.function(function, jit_compile=True, autograph=False)
    # If inlined, a recomputation would be merged with the forward pass, which retains activations.
    plain = tf.function(function, autograph=False, experimental_attributes={"_noinline": True})
    return lambda *x, **y: (compiled if get_jit_options().enabled else plain)(*x, **y)


def fusable(function: Callable[..., tf.Tensor]) -> Callable[..., tf.Tensor]:
    """Adds the keyword `fuse` to a pure function of positional tensors and constant keywords.

    With `fuse=True`, the backward pass recomputes the function and stores no activations. With
    `fuse=False`, the function runs as ordinary ops, as a SavedModel requires.
    """

    def compute_gradients(upstream: tf.Tensor, *inputs: tf.Tensor, **constants: Any) -> Any:
        sources = [x for x in inputs if x.dtype.is_floating]
        with tf.GradientTape() as tape:
            tape.watch(sources)
            output = function(*inputs, **constants)
        return tape.gradient(output, sources, output_gradients=upstream)

    forward, backward = maybe_jit_compile(function), maybe_jit_compile(compute_gradients)

    @functools.wraps(function)
    def wrapper(*inputs: Any, fuse: bool, **constants: Any) -> tf.Tensor:
        tensors = [tf.convert_to_tensor(x) for x in inputs]
        if not fuse:
            return function(*tensors, **constants)

        @tf.custom_gradient
        def run_fused(*xs: tf.Tensor) -> tuple[tf.Tensor, Callable[..., Any]]:
            def run_backward(upstream: tf.Tensor) -> list[tf.Tensor | None]:
                gradients = iter(backward(tf.convert_to_tensor(upstream), *xs, **constants))
                return [next(gradients) if x.dtype.is_floating else None for x in xs]

            # Without `stop_gradient`, the tape would trace a second backward function.
            return forward(*[tf.stop_gradient(x) for x in xs], **constants), run_backward

        return run_fused(*tensors)

    return wrapper
