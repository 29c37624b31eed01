"""Questions that only the runtime can answer. Each is put to a worker of its own, so that a crash stays there."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.interface import Runner
from ortperf.runtime.ports import Port
from ortperf.schema.options import SessionOptions
from ortperf.schema.survey import DeviceInfo
from ortperf.worker import protocol


@contextlib.contextmanager
def _started_worker(session: SessionOptions, timeout_s: float | None = 60) -> Iterator[Driver[Runner]]:
    with Driver.of_new_process(session, timeout_s) as worker:
        worker.wait_until_started()
        yield worker


def _writing_nothing(session: SessionOptions) -> SessionOptions:
    return replace(session, optimised_path=None, profile_prefix=None)


def runtime_version(session: SessionOptions) -> str:
    with Driver.of_new_process(session) as worker:
        return worker.wait_until_started().runtime_version


def built_in_providers(session: SessionOptions) -> list[str]:
    with _started_worker(session) as worker:
        return worker.ask(protocol.ListProviders())


def devices(session: SessionOptions) -> list[DeviceInfo]:
    with _started_worker(session) as worker:
        return msgspec.convert(worker.ask(protocol.ListDevices(plugins=session.plugins)), list[DeviceInfo])


def ports(model: str, session: SessionOptions) -> tuple[list[Port], list[Port]]:
    """The model's inputs and outputs."""
    with _started_worker(session) as worker:
        worker.load([model], _writing_nothing(session))
        inputs, outputs = worker.ask(protocol.ListPorts())
    return [Port(**fields) for fields in inputs], [Port(**fields) for fields in outputs]


def compile_model(
    model: str,
    session: SessionOptions,
    target: Path,
    embed: bool,
    timeout_s: float | None,
    refuse: Callable[[Path], None],
) -> int:
    """Writes a context model, and returns the nanoseconds that took.

    It compiles in a folder of its own first, so that a failure leaves an older context model and its binaries whole.
    `refuse` raises for a file that must not be replaced.
    """
    options = msgspec.to_builtins(_writing_nothing(session))
    with (
        _started_worker(session, timeout_s) as worker,
        tempfile.TemporaryDirectory(dir=target.parent, prefix=".ortperf-") as draft,
    ):
        request = protocol.Compile(model=model, options=options, target=f"{draft}/{target.name}", embed=embed)
        took_ns = worker.ask(request)
        places = {file: target.with_name(file.name) for file in Path(draft).iterdir()}
        for place in places.values():
            refuse(place)
        for file, place in places.items():
            shutil.move(file, place)
    return took_ns
