"""Questions that only the runtime can answer, each put to a worker of its own so that a crash stays there."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ortperf.engine.remote import Remote
from ortperf.runtime.ports import Port
from ortperf.schema.options import SessionOptions
from ortperf.schema.survey import DeviceInfo


@contextlib.contextmanager
def _started(session: SessionOptions, timeout_s: float | None = 60) -> Iterator[Remote]:
    with Remote(session, timeout_s) as remote:
        remote.started()
        yield remote


def build(session: SessionOptions) -> tuple[str, list[str]]:
    """The runtime's version, and the providers that it was built with."""
    with Remote(session) as remote:
        return remote.started()["runtime_version"], remote.ask("Listing the providers", "providers")


def devices(session: SessionOptions) -> list[DeviceInfo]:
    with _started(session) as remote:
        return [DeviceInfo(**each) for each in remote.ask("Listing the devices", "devices", plugins=session.plugins)]


def ports(model: str, session: SessionOptions) -> tuple[list[Port], list[Port]]:
    with _started(session) as remote:
        remote.open(model, optimised_path=None, profile_prefix=None)
        inputs, outputs = ([Port(**each) for each in side] for side in remote.ask("Reading the inputs", "ports"))
        return inputs, outputs


@contextlib.contextmanager
def held_session(model: str, session: SessionOptions, timeout_s: float | None) -> Iterator[int]:
    """Keeps a session open, and gives the nanoseconds that creating it took."""
    with _started(session, timeout_s) as remote:
        yield remote.open(model)["load_ns"]
        if session.profile_prefix:
            remote.ask("Writing the profile", "end_profile")


def compile_model(model: str, session: SessionOptions, target: Path, embed: bool, timeout_s: float | None) -> int:
    """Compiles in a folder of its own first, so that a failure leaves an older context model and its binaries whole."""
    with (
        _started(session, timeout_s) as remote,
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".ortperf-") as draft,
    ):
        settings = remote.settings | {"optimised_path": None, "profile_prefix": None}
        took_ns: int = remote.ask(
            "Compiling", "compile", model=model, settings=settings, target=f"{draft}/{target.name}", embed=embed
        )
        for file in Path(draft).iterdir():
            shutil.move(file, target.with_name(file.name))
        return took_ns
