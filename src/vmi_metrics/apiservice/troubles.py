"""Errors that an operator can act on, and logging that reports each of them once."""

import logging
from collections.abc import Hashable

_MAX_REMEMBERED = 20_000


class OperatorError(Exception):
    """A failure whose message is one line that says what to do. It needs no traceback."""


def describe(error: BaseException) -> str:
    """One short line, also for errors that have no text of their own."""
    text = "timed out" if isinstance(error, TimeoutError) else str(error) or type(error).__name__
    return " ".join(text[:600].split())


def printable(text: str) -> str:
    """Escapes what could forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


class Troubles:
    """Logs when a subject goes wrong, goes wrong in another way, or recovers."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._kinds: dict[Hashable, Hashable] = {}

    def report(self, subject: Hashable, message: str, kind: Hashable = None) -> None:
        """Give `kind` where the message varies while the trouble stays the same."""
        kind = message if kind is None else kind
        if self._kinds.get(subject) != kind:
            self._kinds[subject] = kind
            self._log.warning("%s", message)
        if len(self._kinds) > _MAX_REMEMBERED:
            del self._kinds[next(iter(self._kinds))]

    def clear(self, subject: Hashable, message: str | None = None) -> None:
        if self._kinds.pop(subject, None) is not None and message:
            self._log.info("%s", message)
