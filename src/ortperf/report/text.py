"""Users' text made safe to print, and messages on standard error."""

import contextlib
import re
import sys

# Control characters, line separators, marks that change the direction of text, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape_sequence(match: re.Match[str]) -> str:
    return ascii(match[0]).strip("'")


def printable(text: str, lines: bool = False) -> str:
    """Users' text with control characters spelt out, so that it cannot drive a terminal or reorder a page.

    Line breaks are spelt out too, unless `lines` is true.
    """
    text = _UNPRINTABLE.sub(_escape_sequence, text).replace("\t", " ")
    return text if lines else text.replace("\n", "\\n")


def print_message(message: str, tag: str = "error") -> None:
    """Prints a message to standard error, if anybody still reads that."""
    with contextlib.suppress(OSError):
        print(f"{tag}: {printable(message, lines=True)}", file=sys.stderr)
