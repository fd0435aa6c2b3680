"""The error that users can mend."""

import difflib
from collections.abc import Iterable


class CogoError(ValueError):
    """Bad input or set-up. The message gives the cause and the remedy."""


def brief(error: BaseException) -> str:
    """A library's error on one line, short enough to quote inside our own."""
    text = " ".join(str(error).split()) or type(error).__name__
    return text.rstrip(".") if len(text) <= 300 else text[:300] + " [...]"


def suggestion(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean '{close[0]}'?" if close else ""
