"""The exceptions that commands print without a traceback."""

import difflib
from collections.abc import Collection, Iterable


class UserError(ValueError):
    """An error that the user can fix. Its message names the location, the cause and the remedy."""


class InterruptedBySignal(KeyboardInterrupt):
    """The signal numbered `signal` stopped a command at a point from which it can resume."""

    def __init__(self, signal: int, message: str = "Stopped.") -> None:
        super().__init__(f"{message} Run the same command to resume.")
        self.signal = signal


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Joins the first `max_items` of `items` with commas, and appends the count of the others."""
    names = [str(item) for item in items]
    suffix = f" and {len(names) - max_items:,} more" if len(names) > max_items else ""
    return ", ".join(names[:max_items]) + suffix


def summarize_error(error: BaseException) -> str:
    """Returns the first line of `error`'s message, truncated, for quoting in a `UserError`."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")


def check_choice(kind: str, name: object, choices: Collection[str]) -> None:
    """Raises an error that lists `choices`, most similar first, unless `name` is one of them."""
    if isinstance(name, str) and name in choices:
        return
    matches = difflib.get_close_matches(str(name), choices, len(choices) or 1, cutoff=0)
    remedy = f"Use one of: {', '.join(matches)}." if matches else f"No {kind} exists, so omit it."
    raise UserError(f"The {kind} {name!r:.80} is unknown. {remedy}")
