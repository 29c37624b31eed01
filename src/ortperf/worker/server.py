"""The worker's main loop: it serves the engine's requests until the pipe closes."""

from __future__ import annotations

import os
import sys
import time

from ortperf.errors import OrtperfError
from ortperf.runtime import _log, _loop
from ortperf.runtime.api import encoded, load_api
from ortperf.runtime.device import SessionDevice
from ortperf.runtime.native_session import RECORD_PLACEMENT, NativeSession, bound_memory_names, compile_model
from ortperf.runtime.providers import built_in_providers, chosen_devices, list_devices, register_plugins
from ortperf.runtime.values import read_sets, read_value, write_sets
from ortperf.system import die_with_parent, exit_if_trapped, is_broken_pipe, own_memory_bytes
from ortperf.worker import protocol
from ortperf.worker.callers import Callers
from ortperf.worker.scripts import ScriptRun
from ortperf.worker.split import split_replay, split_run

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import SimpleNamespace
    from typing import IO, Any

    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions
    from ortperf.schema.script import Script
else:
    SimpleNamespace = type(sys.implementation)

_EXTERNAL_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_STDIN, _STDOUT, _STDERR = 0, 1, 2
_KEPT_UNTIL_EXIT: list[Server] = []  # Releasing a session can be slow, and with some providers it crashes.


def _with_attributes(fields: dict[str, Any]) -> Any:
    """Stands in for a record such as SessionOptions. The real classes need msgspec, which is slow to import."""
    return SimpleNamespace(**fields)


def _script(fields: dict[str, Any]) -> Script:
    """As `_with_attributes`, for the records inside too."""
    script: Script = _with_attributes(fields)
    script.phases = list(map(_with_attributes, fields["phases"]))
    script.setup = list(map(_with_attributes, fields["setup"]))
    script.in_place = {name: _with_attributes(buffer) for name, buffer in fields["in_place"].items()}
    for phase in (*script.setup, *script.phases):
        phase.windows = {name: _with_attributes(window) for name, window in vars(phase)["windows"].items()}
    return script


class Server:
    """Holds one runtime, the sessions of one Case and its data sets."""

    _last_read: tuple[str, list[dict[str, Raw]]] | None = None

    def serve(self, request: protocol.Message) -> object:
        match request:
            case protocol.Time():
                return self._time(request)
            case protocol.Start():
                return self._start(request)
            case protocol.Load():
                return self._load(request)
            case protocol.Feed():
                self._feed(request)
            case protocol.SaveOutputs():
                return write_sets(request.path, self._outputs_until(request), request.most_bytes)
            case protocol.RunOnce():
                self._session.run(read_sets(request.data_file)[0], self._output_names())
            case protocol.ReadPlacement():
                return self._placement()
            case protocol.IdentifyDevice():
                return self._identify_device()
            case protocol.ReadArena():
                return SessionDevice(self._session, self._options).arena_statistics()
            case protocol.SplitRun():
                return self._split(request)
            case protocol.EndProfile():
                return [self._end_profile(session) for session in self._sessions]
            case protocol.DryRunScript():
                return self._dry_run(request)
            case protocol.Answer():
                return self._answer(request)
            case protocol.ListPorts():
                return [[vars(port) for port in side] for side in (self._session.inputs, self._session.outputs)]
            case protocol.ListProviders():
                return built_in_providers(self._api)
            case protocol.ListDevices():
                return self._devices(request)
            case protocol.ListChosenDevices():
                devices = chosen_devices(self._api, _with_attributes(request.options))
                return {device.index: device.name for device in devices}
            case protocol.Compile():
                options = _with_attributes(request.options)
                return compile_model(self._api, request.model, options, request.target, request.embed)
        return None

    def _start(self, request: protocol.Start) -> protocol.Started:
        self._api = load_api(request.library, request.telemetry, request.verbose)
        return protocol.Started(runtime_version=self._api.release, rss_bytes=own_memory_bytes()[0])

    def _devices(self, request: protocol.ListDevices) -> list[dict[str, object]]:
        register_plugins(self._api, request.plugins)
        return [
            {"name": device.name, "vendor": device.vendor, "kind": device.kind, "metadata": device.metadata}
            for device in list_devices(self._api)
        ]

    def _model_bytes(self, path: str) -> bytes:
        """Such a model has no folder: newer runtimes are told where its external data is, and older ones look here."""
        folder = os.path.dirname(path)
        self._options.config.setdefault(_EXTERNAL_DATA_FOLDER, folder)
        os.chdir(folder)
        with open(path, "rb") as file:
            return file.read()

    def _create_session(self, path: str) -> NativeSession:
        return NativeSession(self._api, self._model_bytes(path) if self._options.from_bytes else path, self._options)

    def _load(self, request: protocol.Load) -> protocol.Loaded:
        self._options: SessionOptions = _with_attributes(request.options)
        log_start = _log.position()
        cpu_before_ns = time.process_time_ns()
        self._session = self._create_session(request.model)
        self._sessions = [self._session]
        for number, path in enumerate(request.more_models, start=1):
            if self._options.profile_prefix:  # Two profiles that begin in one second would get the same name.
                self._options.profile_prefix = f"{request.options['profile_prefix']}-{number}"
            self._sessions.append(self._create_session(path))
        cpu_ns = time.process_time_ns() - cpu_before_ns
        load_ns = sum(session.load_ns for session in self._sessions)
        rss_bytes, peak_rss_bytes = own_memory_bytes()
        warnings = [] if self._options.verbose_log else _log.since(log_start)
        return protocol.Loaded(
            load_ns=load_ns, cpu_ns=cpu_ns, rss_bytes=rss_bytes, peak_rss_bytes=peak_rss_bytes, warnings=warnings
        )

    def _feed(self, request: protocol.Feed) -> None:
        self._data_sets = read_sets(request.data_file)
        scripts = []
        if request.script:
            script = _script(request.script)
            scripts = [
                ScriptRun(self._sessions, self._options, self._data_sets, script) for _ in range(request.callers)
            ]
        self._callers = Callers(self._session, self._options, self._data_sets, request, scripts)

    def _dry_run(self, request: protocol.DryRunScript) -> list[dict[str, list[int]]]:
        script = _script(request.script)
        script.greedy = request.greedy and bool(script.token_table)
        sets = self._sets_in(request.data_file) if script.spans else read_sets(request.data_file)
        run = ScriptRun(self._sessions, self._options, sets, script, shows_results=True, only_prompt=request.prompt)
        run.script_loop.begin_unit(0)
        if request.tokens and script.token_table:
            run.dictate(request.tokens)
        write_sets(request.path, run.results(request.steps, request.all_positions))
        return run.state_shapes

    def _sets_in(self, data_file: str) -> list[dict[str, Raw]]:
        """A file of prompts is asked for once for each of them."""
        if self._last_read is None or self._last_read[0] != data_file:
            self._last_read = data_file, read_sets(data_file)
        return self._last_read[1]

    def _answer(self, request: protocol.Answer) -> list[int]:
        script = _script(request.script)
        script.greedy = True
        sets = self._sets_in(request.data_file)
        return ScriptRun(self._sessions, self._options, sets, script, only_prompt=request.prompt).answer(
            request.end_tokens
        )

    def _end_profile(self, session: NativeSession) -> str:
        return os.fsdecode(encoded(self._api.allocated_text("SessionEndProfiling", session.handle)))

    def _time(self, request: protocol.Time) -> protocol.Timed:
        block = self._callers.time(request)
        rss_bytes, peak_rss_bytes = own_memory_bytes()
        return protocol.Timed(
            block=block,
            lead_in_ns=self._callers.lead_in_ns,
            tokens=self._callers.scripts[0].picked_tokens() if self._callers.scripts else [],
            session_runs=self._callers.runs,
            process_cpu_ns=time.process_time_ns(),
            peak_rss_bytes=peak_rss_bytes,
            rss_bytes=rss_bytes,
            settling_ns=self._callers.settling_ns,
        )

    def _placement(self) -> protocol.Placement:
        can_tell = self._api.has("Session_GetEpGraphAssignmentInfo")
        recorded = can_tell and self._options.config.get(RECORD_PLACEMENT) == "1"
        counts: dict[str, int] = {}
        for session in self._sessions if recorded else []:
            for provider, count in session.nodes_by_provider().items():
                counts[provider] = counts.get(provider, 0) + count
        return protocol.Placement(
            nodes_by_provider=counts,
            bound_memories=self._bound_memories(),
            built_in_providers=built_in_providers(self._api),
        )

    def _identify_device(self) -> protocol.DeviceIdentity:
        device = SessionDevice(self._session, self._options)
        return protocol.DeviceIdentity(
            name=device.name(), pci_address=device.pci_address(), libraries=device.library_versions()
        )

    def _split(self, request: protocol.SplitRun) -> protocol.RunParts:
        if self._callers.captured:
            return split_replay(self._callers.first, request.data_set, request.repeats)
        return split_run(self._session, self._options, self._data_sets[request.data_set], request.repeats)

    def _bound_memories(self) -> list[str]:
        if self._callers.scripts:
            return self._callers.scripts[0].state_memory_names()
        binding = self._callers.last_binding
        return bound_memory_names(self._session, binding) if binding else []

    def _output_names(self) -> list[str]:
        return [port.name for port in self._session.outputs]

    def _outputs_of(self, data_set: int, run_again: bool) -> list[Raw]:
        """They are valid until the next run."""
        if self._callers.captured:  # A plain run would only replay the graph, and give nothing back.
            self._callers.outputs_of(data_set, run_again)
            return self._callers.captured.outputs()
        if self._options.io_binding:  # Bound outputs may lie on a device, so a plain run makes others.
            return self._session.run(self._data_sets[data_set], self._output_names())
        return [read_value(self._api, value, borrow=True) for value in self._callers.outputs_of(data_set, run_again)]

    def _outputs_until(self, request: protocol.SaveOutputs) -> Iterator[dict[str, Raw]]:
        names = self._output_names()
        end_ns = time.monotonic_ns() + request.duration_ns
        for data_set in request.data_sets:
            yield dict(zip(names, self._outputs_of(data_set, request.run_again), strict=True))
            if time.monotonic_ns() >= end_ns:
                return


def _reply_to(server: Server, request: protocol.Message) -> object:
    try:
        return server.serve(request)
    except OrtperfError as error:
        return protocol.Failure(text=str(error))
    except OSError as error:
        exit_if_trapped(error)
        return protocol.Failure(text=str(error))
    except MemoryError:
        return protocol.Failure(text="The worker ran out of memory. Try smaller inputs (--dim, --shape).")


def serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Returns when the engine has closed its end."""
    _loop.stop_on_signal()
    _log.echo()
    server = Server()
    _KEPT_UNTIL_EXIT.append(server)
    try:
        while True:
            protocol.send(replies, _reply_to(server, protocol.receive(requests)))
    except EOFError:
        return
    except OSError as error:
        if not is_broken_pipe(error):
            raise


def main(parent_pid: int) -> None:
    die_with_parent(parent_pid)
    # Providers print to standard output, so the replies move to a descriptor of their own.
    requests = os.fdopen(os.dup(_STDIN), "rb")
    replies = os.fdopen(os.dup(_STDOUT), "wb")
    os.dup2(_STDERR, _STDOUT)
    serve(requests, replies)
    os._exit(0)
