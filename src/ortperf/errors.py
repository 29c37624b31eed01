"""The errors that ortperf raises on purpose. Each message names a cause and, where there is one, the cure."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable


class OrtperfError(Exception):
    """A model, input, runtime or output file failed."""

    exit_code = 1


class UsageError(OrtperfError, ValueError):
    """An option is wrong, whatever the files hold."""

    exit_code = 2


class ModelError(OrtperfError):
    """The model cannot be found or read."""


class InputError(OrtperfError, ValueError):
    """The input data does not suit the model."""


class RuntimeFailure(OrtperfError, RuntimeError):
    """ONNX Runtime is missing, refused a request, or died."""


class ResultFileError(OrtperfError):
    """A result cannot be written or read back."""


class MissingExtra(OrtperfError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the [{extra}] extra: pip install "ortperf[{extra}]"')


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest match and the names that exist."""
    from difflib import get_close_matches

    names = list(dict.fromkeys(known))
    lowered = {each.lower(): each for each in names}
    nearest = get_close_matches(name.lower(), lowered, n=1, cutoff=0.5)
    hint = f" Did you mean '{lowered[nearest[0]]}'?" if nearest else ""
    listed = ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")
    return UsageError(f"There is no {kind} '{name}'.{hint} " + (f"Known: {listed}." if names else "There are none."))
