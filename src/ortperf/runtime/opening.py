"""Creates a runtime session from SessionOptions."""

from __future__ import annotations

import time

from ortperf.errors import RuntimeFailure
from ortperf.runtime import _log
from ortperf.runtime.api import Api, encoded
from ortperf.runtime.ports import session_ports
from ortperf.system import native_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.runtime.settings import Settings

_OPT_LEVELS = {"none": 0, "basic": 1, "extended": 2, "layout": 3, "all": 99}
_LOG_FATAL = 4


def config_entries(settings: Settings) -> dict[str, str]:
    """The session's configuration entries, with those that options stand for."""
    entries = {}
    if settings.flush_denormals:
        entries["session.set_denormal_as_zero"] = "1"
    if settings.no_spin:
        entries["session.intra_op.allow_spinning"] = "0"
        if settings.parallel:
            entries["session.inter_op.allow_spinning"] = "0"
    return entries | settings.config


def _configure(api: Api, options: int, settings: Settings) -> None:
    api.call("SetIntraOpNumThreads", options, settings.threads or 0)
    api.call("SetInterOpNumThreads", options, settings.inter_threads or 0)
    api.call("SetSessionExecutionMode", options, int(settings.parallel))
    if settings.opt_level == "layout" and api.version < 23:
        raise RuntimeFailure(f"The optimisation level 'layout' needs ONNX Runtime 1.23 or newer, not {api.release}.")
    api.call("SetSessionGraphOptimizationLevel", options, _OPT_LEVELS[settings.opt_level])
    if settings.no_arena:
        api.call("DisableCpuMemArena", options)
    if settings.no_memory_pattern:
        api.call("DisableMemPattern", options)
    for key, value in config_entries(settings).items():
        api.call("AddSessionConfigEntry", options, encoded(key), encoded(value))
    for name, size in settings.fixed_dims.items():
        api.call("AddFreeDimensionOverrideByName", options, encoded(name), size)


class OpenSession:
    """A runtime session, its run options and its ports. It is released with this object."""

    handle = run_options = 0

    def __init__(self, api: Api, model: str | bytes, settings: Settings) -> None:
        self.api = api
        logged = _log.position()
        options = api.new("CreateSessionOptions")
        try:
            start_ns = time.perf_counter_ns()
            _configure(api, options, settings)
            if isinstance(model, bytes):
                self.handle = api.new("CreateSessionFromArray", api.env, model, len(model), options)
            else:
                self.handle = api.new("CreateSession", api.env, native_path(model), options)
            self.load_ns = time.perf_counter_ns() - start_ns
        except RuntimeFailure as error:
            causes = [line for line in _log.since(logged) if line[-80:] not in str(error) and str(error) not in line]
            raise RuntimeFailure("\n".join([str(error), *(f"The runtime's log: {line}" for line in causes)])) from None
        finally:
            api.call("ReleaseSessionOptions", options)
        self.inputs = session_ports(api, self.handle, "Input")
        self.outputs = session_ports(api, self.handle, "Output")
        self.run_options = api.new("CreateRunOptions")
        # A failed run returns its message, so logging it as well would only cost time.
        api.call("RunOptionsSetRunLogSeverityLevel", self.run_options, _LOG_FATAL)

    def __del__(self) -> None:
        if self.run_options:
            self.api.call("ReleaseRunOptions", self.run_options)
        if self.handle:
            self.api.call("ReleaseSession", self.handle)
