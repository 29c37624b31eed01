"""A machine that ssh reaches. Whole jobs run there, so no timing crosses the network."""

import contextlib
import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from ortperf.engine.clock import now_ns
from ortperf.engine.jobs import AnyJob, Round
from ortperf.engine.machines.interface import Progress
from ortperf.engine.machines.ssh_connection import ConnectionLost, SshConnection
from ortperf.engine.machines.transfer import Parcel, add_bundle, parcel_of, send
from ortperf.engine.runners.interface import Reply
from ortperf.engine.watcher import Watcher
from ortperf.errors import writing_scratch
from ortperf.schema.measurement import Machine
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.schema.survey import Survey
from ortperf.schema.target import LOCAL
from ortperf.worker import protocol


def _save(path: str, content: bytes) -> None:
    with writing_scratch(path):
        Path(path).write_bytes(content)


class SshMachine:
    def __init__(self, target: str, watcher: Watcher) -> None:
        self._target = target
        self._watcher = watcher
        self._connection = SshConnection(target)
        self.call = self._connection.call
        self.machine: Machine = self.call("describe")

    def close(self) -> None:
        self._connection.close()

    def send(self, parcel: Parcel) -> None:
        on_progress = partial(self._watcher.sending, self._target)
        send(parcel, partial(self.call, "reserve"), partial(self.call, "receive"), on_progress)

    def survey(self, session: SessionOptions) -> Survey:
        return cast(Survey, self.call("survey", replace(session, target=LOCAL)))

    def run(self, job: AnyJob, progress: Progress) -> Round:
        start_ns = now_ns()
        parcel = parcel_of(member.case for member in job.members)
        self.send(parcel)
        sending_ns = now_ns() - start_ns
        sets_told = 0

        def tell_of_sets(checked: int) -> None:
            nonlocal sets_told
            for _ in range(sets_told, checked):
                progress.on_set_checked()
            sets_told = checked

        finished, profiles = self.call("run", job, parcel.bundles, on_sets_checked=tell_of_sets)
        finished.untimed_ns += sending_ns
        prefixes = {member.index: member.case.session.profile_prefix for member in job.members}
        for replicate in finished.replicates:
            replicate.profile_file = None
            if replicate.case in profiles:
                replicate.profile_file = f"{prefixes[replicate.case]}-{start_ns}.json"
                _save(replicate.profile_file, profiles[replicate.case])
            for block in replicate.blocks:
                progress.on_block(replicate.case, block)
        tell_of_sets(finished.replicates[0].sets_checked or 0)
        return cast(Round, finished)

    def rest(self) -> None:
        with contextlib.suppress(ConnectionLost):
            self.call("rest")


class RemoteWorker:
    """The Runner for untimed runs whose outputs are needed here. Data files go there, and outputs come back."""

    def __init__(self, machine: SshMachine, case: Case) -> None:
        self._machine = machine
        self._places: dict[str, str] = {}
        case = replace(case, workload=replace(case.workload, file="", expected_file=""))
        parcel = parcel_of([case])
        machine.send(parcel)
        self._number: int = machine.call("start_worker", case, parcel.bundles)

    def _place_of(self, data_file: str) -> str:
        if data_file not in self._places:
            parcel = Parcel({}, {})
            add_bundle(parcel, data_file)
            self._machine.send(parcel)
            self._places |= self._machine.call("place", self._number, parcel.bundles)
        return self._places[data_file]

    def submit(self, request: protocol.Request[Reply], limit_s: float | None) -> Callable[[], Reply]:
        request = copy.copy(request)
        if isinstance(request, protocol.Feed | protocol.DryRunScript | protocol.Answer):
            request.data_file = self._place_of(request.data_file)
        self._machine.call("submit", self._number, request, limit_s)

        def wait() -> Reply:
            reply, written = self._machine.call("reply", self._number)
            if isinstance(request, protocol.SaveOutputs | protocol.DryRunScript):
                _save(request.path, written)
            return cast(Reply, reply)

        return wait

    def close(self) -> None:
        with contextlib.suppress(ConnectionLost):
            self._machine.call("end_worker", self._number)
