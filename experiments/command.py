"""What the commands share: flags, help, a quiet TensorFlow, and errors without a traceback."""

import atexit
import contextlib
import dataclasses
import gc
import io
import logging
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from absl import flags

from tf_sentiment.core import runtime
from tf_sentiment.core.errors import InterruptedBySignal, UserError
from tf_sentiment.settings import ValidatedSettings
from tf_sentiment.workflows import recipes

HELP_FLAGS = frozenset({"--help", "-h", "--helpfull", "--helpshort"})
_HELP_WIDTH, _MAX_NAME_WIDTH = 100, 26


def define_settings(
    flag_values: flags.FlagValues,
    settings_type: type[ValidatedSettings],
    only: Collection[str] | None = None,
) -> None:
    """Defines a flag for each field of `settings_type`, or for those that `only` names."""
    for field in dataclasses.fields(settings_type):
        if only is None or field.name in only:
            recipes.define_flag(flag_values, field)


def get_flag_values(flag_values: flags.FlagValues, names: Iterable[str]) -> dict[str, Any]:
    return {name: flag_values[name].value for name in names}


def format_section(title: str, descriptions: Mapping[str, str]) -> str:
    """Returns a help section with the names in one column and their descriptions in another."""
    name_width = min(max(map(len, descriptions), default=0), _MAX_NAME_WIDTH)
    wrapper = textwrap.TextWrapper(
        _HELP_WIDTH, subsequent_indent=" " * (name_width + 4), break_on_hyphens=False
    )
    entries = (
        f"  {name:{name_width}}  {' '.join(text.split())}" for name, text in descriptions.items()
    )
    return "\n".join([f"{title}:", *map(wrapper.fill, entries)])


def describe_flags(flag_values: flags.FlagValues, names: Iterable[str]) -> dict[str, str]:
    descriptions = {}
    for flag in (flag_values[name] for name in names):
        default = (flag.default_as_str or "").strip("'")
        suffix = "" if flag.default in (None, "", []) else f" Default: {default}."
        descriptions[f"--{'[no]' * flag.boolean}{flag.name}"] = f"{flag.help}{suffix}"
    return descriptions


def print_help(usage: str | None, sections: Mapping[str, Mapping[str, str]]) -> None:
    flagfile = {"--flagfile": "A file with one flag per line. May be repeated; later flags win."}
    blocks = (format_section(*x) for x in {**sections, "Flagfiles": flagfile}.items() if x[1])
    sys.stdout.write("\n\n".join([(usage or "").strip(), *blocks]) + "\n")


def parse_flags(
    flag_values: flags.FlagValues, usage: str | None, arguments: list[str], *required: str
) -> None:
    """Sets `flag_values` from `arguments`, or prints the help and exits."""
    if HELP_FLAGS.intersection(arguments):
        print_help(usage, {"Flags": describe_flags(flag_values, flag_values)})
        sys.exit(0)
    recipes.parse_arguments(flag_values, arguments)
    require_flags(flag_values, required)


def require_flags(flag_values: flags.FlagValues, names: Iterable[str]) -> None:
    for name in names:
        if not flag_values[name].value:
            raise UserError(f"Pass --{name}: {flag_values[name].help}")


def format_scores(scores: dict[str, Any]) -> str:
    """Returns the scalar scores on one line, then one line per entry of each nested group."""
    groups = {name: value for name, value in scores.items() if isinstance(value, dict)}
    first = ", ".join(f"{name} {value:.4f}" for name, value in scores.items() if name not in groups)
    rest = (f"  {value:.4f} {name}" for group in groups.values() for name, value in group.items())
    return "\n".join([first, *rest])


@contextlib.contextmanager
def _silence_tensorflow() -> Iterator[None]:
    """Wraps the import. Has no effect if the user has set `TF_CPP_MIN_LOG_LEVEL` below 3."""
    if os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "3":
        yield
        return
    # C++ logs its first lines before it reads that variable, so redirect the file descriptor.
    sys.stderr.flush()
    saved_descriptor = os.dup(2)
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), 2)
    try:
        yield
        import absl.logging
        import tensorflow as tf

        tf.config.list_physical_devices()  # The first call logs too.
    finally:
        os.dup2(saved_descriptor, 2)
        os.close(saved_descriptor)
    tf.get_logger().setLevel(logging.ERROR)
    absl.logging.set_verbosity(absl.logging.ERROR)


@contextlib.contextmanager
def _tensorflow_import_scope() -> Iterator[None]:
    """Makes the import quiet and fast, by process-wide changes that a library must not make."""
    # Keras imports these if it can, for utilities that no command uses.
    blocked_modules = dict.fromkeys({"matplotlib", "sklearn"} - set(sys.modules))
    sys.modules.update(blocked_modules)  # type: ignore[arg-type]
    gc.disable()
    try:
        with _silence_tensorflow():
            yield
    finally:
        for name in blocked_modules:
            del sys.modules[name]
        gc.freeze()  # The import's objects stay alive, so later collections can skip them.
        gc.enable()


def start_tensorflow() -> None:
    """Imports TensorFlow for a command, or for a child process of one."""
    runtime.set_import_scope(_tensorflow_import_scope)
    runtime.start_tensorflow()


def show_progress() -> None:
    logger = logging.getLogger("tf_sentiment")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _raise_interrupt(signal_number: int, _: Any) -> None:
    raise InterruptedBySignal(signal_number)


def run(main: Callable[[list[str]], None]) -> None:
    """Runs a command. Progress and errors go to standard error, results to standard output."""
    show_progress()
    runtime.set_import_scope(_tensorflow_import_scope)  # A remote path may import it first.
    atexit.register(gc.freeze)  # Otherwise the final collection scans all of TensorFlow's objects.
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal's encoding may lack a character.
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _raise_interrupt)
    signal.signal(signal.SIGINT, _raise_interrupt)
    try:
        main(sys.argv[1:])
    except UserError as error:
        sys.exit(str(error))
    except OSError as error:
        sys.exit(
            f"{error}. Check the path, its permissions and the free space, then run the same "
            "command again."
        )
    except KeyboardInterrupt as error:
        is_signal = isinstance(error, InterruptedBySignal)
        interrupt: Any = error if is_signal else InterruptedBySignal(signal.SIGINT)
        print(f"\n{interrupt}", file=sys.stderr)
        sys.exit(128 + interrupt.signal)
