"""What --swap asks for, as the hook takes it."""

import os
from collections.abc import Mapping

from ortperf.errors import ModelError
from ortperf.model.load import locate_model, read_model
from ortperf.recording.hook.model_files import replacement_of


def _swap(old: str, new: str) -> dict[str, object]:
    """A copy of OLD counts as OLD, unless its weights lie in other files. If OLD is no file, it is a path's end."""
    swap: dict[str, object] = {"given": old, "new": os.path.abspath(locate_model(new)), "ending": None}
    if not os.path.exists(old):
        if os.path.isabs(old):
            raise ModelError(f"--swap: {old} does not exist.")
        return swap | {"ending": os.path.normpath(old)}
    file = read_model(old, locate_model(old)).file
    sha256 = None if file.external_files else file.sha256
    return swap | {"old": os.path.abspath(file.path), "size_bytes": file.size_bytes, "sha256": sha256}


def read_swaps(given: Mapping[str, str]) -> list[dict[str, object]]:
    return [_swap(old, new) for old, new in given.items()]


def unused_swaps(swaps: list[dict[str, object]], loaded: list[str]) -> list[str]:
    """Their OLD, as it was given."""
    return [str(swap["given"]) for swap in swaps if not any(replacement_of(path, [swap]) for path in loaded)]
