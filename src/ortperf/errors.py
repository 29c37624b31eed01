"""The errors that ortperf raises on purpose. Each message names a cause and, where there is one, the cure.

Every error must survive pickling: one that does not hangs the `multiprocessing.Pool` in which it is raised.
"""

from __future__ import annotations

TYPE_CHECKING = False  # The worker imports this module, and must not import typing.
if TYPE_CHECKING:
    from collections.abc import Iterable

_MAX_LISTED_NAMES = 30  # A model can have hundreds of inputs.
_MIN_SIMILARITY = 0.5  # Below difflib's default, so that a slip in a very short name still gets a hint.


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


class ScratchError(OrtperfError):
    """The temporary folder cannot be written, most often because it is full."""

    @classmethod
    def at(cls, path: object, cause: object) -> ScratchError:
        return cls(f"{path} cannot be written: {cause}. Free some space there, or set TMPDIR to another folder.")


class MissingExtra(OrtperfError, ImportError):
    """An optional dependency is not installed."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(f'{feature} needs the [{extra}] extra: pip install "ortperf[{extra}]"')
        self._feature = feature
        self._extra = extra

    def __reduce__(self) -> tuple[object, ...]:
        """By default, unpickling would call the constructor with the message alone."""
        return type(self), (self._feature, self._extra), self.__dict__


class writing_scratch:
    """A context in which a failed write is explained. It is a class because the worker cannot import contextlib."""

    def __init__(self, path: str) -> None:
        self._path = path

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, OSError):
            raise ScratchError.at(self._path, error.strerror or error) from None


def cause_of(error: BaseException) -> str:
    """The message of an error, and for one of the system's also the file."""
    if not isinstance(error, OSError):
        return str(error)
    cause = error.strerror or str(error)
    return f"{cause}: {error.filename}" if error.filename else cause


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a misspelt name, with the nearest match and the names that exist."""
    known_names = list(dict.fromkeys(known))
    sentences = [f"There is no {kind} '{name}'."]
    nearest = _nearest_name(name, known_names)
    if nearest is not None:
        sentences.append(f"Did you mean '{nearest}'?")
    listed = known_names[:_MAX_LISTED_NAMES]
    if len(known_names) > _MAX_LISTED_NAMES:
        listed.append("...")
    sentences.append(f"Known: {', '.join(listed)}." if listed else "There are none.")
    return UsageError(" ".join(sentences))


def _nearest_name(name: str, known_names: list[str]) -> str | None:
    from difflib import get_close_matches  # It imports re, which the worker must not.

    by_lower_case = {known.lower(): known for known in known_names}
    matches = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=_MIN_SIMILARITY)
    return by_lower_case[matches[0]] if matches else None
