"""A runtime session made from SessionOptions, with or without IO binding."""

from __future__ import annotations

import ctypes
import time

from ortperf.errors import RuntimeFailure
from ortperf.runtime import _log
from ortperf.runtime.api import Api, encoded, pointers, text_at, texts
from ortperf.runtime.ports import api_number, session_ports
from ortperf.runtime.providers import PROVIDERS, append_providers, short_name
from ortperf.runtime.values import create_value, read_value
from ortperf.system import native_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions

_OPT_LEVELS = {"none": 0, "basic": 1, "extended": 2, "layout": 3, "all": 99}
_LOG_FATAL = 4
RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"


def config_entries(settings: SessionOptions) -> dict[str, str]:
    """The session's configuration entries, with those that options stand for."""
    entries = {}
    if settings.flush_denormals:
        entries["session.set_denormal_as_zero"] = "1"
    if settings.no_spin:
        entries["session.intra_op.allow_spinning"] = "0"
        if settings.parallel:
            entries["session.inter_op.allow_spinning"] = "0"
    return entries | settings.config


def _configure(api: Api, options: int, settings: SessionOptions) -> None:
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
    for name, size in settings.fixed_denotations.items():
        api.call("AddFreeDimensionOverride", options, encoded(name), size)
    if settings.optimised_path:
        api.call("SetOptimizedModelFilePath", options, native_path(settings.optimised_path))
    if settings.profile_prefix:
        api.call("EnableProfiling", options, native_path(settings.profile_prefix))
    for library in settings.custom_ops:
        api.call("RegisterCustomOpsLibrary_V2", options, native_path(library))
    append_providers(api, options, settings)


def _preload(libraries: list[str]) -> None:
    """Loads what can be loaded, in whatever order their dependencies allow. The provider reports what it lacks."""
    waiting = []
    for library in libraries:
        try:
            ctypes.CDLL(library)
        except OSError:
            waiting.append(library)
    if 0 < len(waiting) < len(libraries):
        _preload(waiting)


def with_options(api: Api, settings: SessionOptions, use: Callable[[int], int]) -> tuple[int, int]:
    """What `use` makes of the session options, and the nanoseconds that took. An error gains the log's cause."""
    _preload(settings.preload)
    logged, options = _log.position(), api.new("CreateSessionOptions")
    try:
        start_ns = time.perf_counter_ns()
        _configure(api, options, settings)
        return use(options), time.perf_counter_ns() - start_ns
    except RuntimeFailure as error:
        causes = [line for line in _log.since(logged) if line[-80:] not in str(error) and str(error) not in line]
        raise RuntimeFailure("\n".join([str(error), *(f"The runtime's log: {line}" for line in causes)])) from None
    finally:
        api.call("ReleaseSessionOptions", options)


def compile_model(api: Api, model: str, settings: SessionOptions, target: str, embed: bool) -> int:
    """Writes a context model, and returns the nanoseconds that took."""

    def use(options: int) -> int:
        job = api.new("CreateModelCompilationOptionsFromSessionOptions", api.env, options)
        try:
            api.call("ModelCompilationOptions_SetInputModelPath", job, native_path(model))
            api.call("ModelCompilationOptions_SetOutputModelPath", job, native_path(target))
            api.call("ModelCompilationOptions_SetEpContextEmbedMode", job, embed)
            api.call("CompileModel", api.env, job)
        finally:
            api.call("ReleaseModelCompilationOptions", job)
        return 0

    return with_options(api, settings, use)[1]


class NativeSession:
    """A runtime session, its run options and its ports. It is released with this object."""

    handle = run_options = 0

    def __init__(self, api: Api, model: str | bytes, settings: SessionOptions) -> None:
        def create(options: int) -> int:
            if isinstance(model, bytes):
                return api.new("CreateSessionFromArray", api.env, model, len(model), options)
            return api.new("CreateSession", api.env, native_path(model), options)

        self.api = api
        # Looked up now: at exit, this object may outlive the modules.
        self._release, self._release_options = api.function("ReleaseSession"), api.function("ReleaseRunOptions")
        self.handle, self.load_ns = with_options(api, settings, create)
        self.inputs = session_ports(api, self.handle, "Input")
        self.outputs = session_ports(api, self.handle, "Output")
        self.run_options = api.new("CreateRunOptions")
        # A failed run returns its message, so logging it as well would only cost time.
        api.call("RunOptionsSetRunLogSeverityLevel", self.run_options, _LOG_FATAL)
        # With a binding the caller synchronises, so the time to submit can be told from the whole.
        deferred = {"disable_synchronize_execution_providers": "1"} if settings.io_binding else {}
        for key, value in (deferred | settings.run_config).items():
            api.call("AddRunConfigEntry", self.run_options, encoded(key), encoded(value))

    def run(self, inputs: dict[str, Raw], outputs: list[str]) -> list[Raw]:
        """One run, with every value copied. Nothing that is timed comes this way."""
        api, values, results = self.api, {}, pointers([0] * len(outputs))
        try:
            for name, raw in inputs.items():
                if raw is not None:
                    values[name] = create_value(api, raw)
            feed = texts(values), pointers(values.values()), len(values)
            api.call("Run", self.handle, None, *feed, texts(outputs), len(outputs), results)
            return [read_value(api, value or 0) for value in results]
        finally:
            for value in (*values.values(), *results):
                api.call("ReleaseValue", value)

    def nodes_by_provider(self) -> dict[str, int]:
        """Needs API 24, and RECORD_PLACEMENT among the configuration entries."""
        api, counts = self.api, dict[str, int]()
        for part in api.listing("Session_GetEpGraphAssignmentInfo", self.handle):
            name = short_name(text_at(api.new("EpAssignedSubgraph_GetEpName", part)))
            counts[name] = counts.get(name, 0) + len(api.listing("EpAssignedSubgraph_GetNodes", part))
        return counts

    def __del__(self) -> None:
        if self.handle:
            self._release_options(self.run_options)
            self._release(self.handle)


TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.schema.options import SessionOptions

_CPU_DEVICE = 0
_WAITS_WHEN_ASKED = ("Cuda", "Hip", "DML")


def output_memories(session: NativeSession, settings: SessionOptions) -> list[int]:
    """Where each output is produced. Before 1.23 the runtime cannot say, so it is the provider's own memory."""
    api, count = session.api, len(session.outputs)
    if api.has("SessionGetMemoryInfoForOutputs"):
        memories = (ctypes.c_void_p * count)()
        api.call("SessionGetMemoryInfoForOutputs", session.handle, memories, count)
        return [memory or api.cpu_memory for memory in memories]
    name = PROVIDERS[settings.provider].memory if settings.provider in PROVIDERS else ""
    device = int(settings.provider_options.get("device_id", 0))
    memory = api.new("CreateMemoryInfo", encoded(name), 0, device, 0) if name else api.cpu_memory
    return [memory if port.kind == "tensor" and port.dtype != "string" else api.cpu_memory for port in session.outputs]


def create_binding(session: NativeSession, inputs: dict[bytes, int], memories: list[int]) -> int:
    """Binding an input copies it, once, to the device that reads it."""
    api = session.api
    binding = api.new("CreateIoBinding", session.handle)
    for name, value in inputs.items():
        api.call("BindInput", binding, name, value)
    api.call("SynchronizeBoundInputs", binding)
    for port, memory in zip(session.outputs, memories, strict=True):
        api.call("BindOutputToDevice", binding, encoded(port.name), memory)
    return binding


def create_fence(session: NativeSession, settings: SessionOptions, memories: list[int]) -> tuple[int, int] | None:
    """A four-byte tensor on the device and one on the CPU, where a copy between them must prove that a run has ended.

    Synchronising a binding does not wait for every provider: on WebGPU it returns while the work is still queued, which
    reads hundreds of times too fast. A copy from the device queues behind that work.
    """
    api = session.api
    on_device = [memory for memory in memories if api.number("MemoryInfoGetDeviceType", memory) != _CPU_DEVICE]
    if not on_device or (settings.provider in PROVIDERS and PROVIDERS[settings.provider].memory in _WAITS_WHEN_ASKED):
        return None
    if not api.has("CopyTensors"):
        raise RuntimeFailure("IO binding on this provider needs ONNX Runtime 1.23 or newer, to wait for the device.")
    layout = (ctypes.c_int64 * 1)(1), 1, api_number("float32")
    allocator = api.new("CreateAllocator", session.handle, on_device[0])
    return api.new("CreateTensorAsOrtValue", allocator, *layout), api.new(
        "CreateTensorAsOrtValue", api.allocator, *layout
    )


def bound_memory_names(session: NativeSession, binding: int) -> list[str]:
    """Where the tensors of a binding's last run really lie."""
    api, names = session.api, []
    for port, value in zip(session.outputs, api.listing("GetBoundOutputValues", binding, api.allocator), strict=False):
        if port.kind == "tensor" and api.number("HasValue", value):
            names.append(text_at(api.new("MemoryInfoGetName", api.new("GetTensorMemoryInfo", value))))
        api.call("ReleaseValue", value)
    return names
