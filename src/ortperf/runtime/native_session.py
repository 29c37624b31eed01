"""A runtime session made from SessionOptions, with or without IO binding."""

from __future__ import annotations

import ctypes
import time

from ortperf.errors import RuntimeFailure
from ortperf.runtime import _log
from ortperf.runtime.api import DEFAULT_MEMORY_TYPE, DEVICE_ALLOCATOR, Api, encoded, pointer_array, text_array, text_at
from ortperf.runtime.ports import api_number, byte_count, session_ports
from ortperf.runtime.providers import append_providers, device_memory_name, short_name
from ortperf.runtime.values import create_value, read_value
from ortperf.system import native_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions

RECORD_PLACEMENT = "session.record_ep_graph_assignment_info"
FLUSH_DENORMALS = "session.set_denormal_as_zero"

# Values of the C API's enums.
_OPT_LEVELS = {"none": 0, "basic": 1, "extended": 2, "layout": 3, "all": 99}
_LOG_FATAL = 4
_CPU_DEVICE = 0

_FIRST_VERSION_WITH_LAYOUT_LEVEL = 23
_LOG_LINES_SHOWN = 8
_LOG_TAIL_CHARACTERS = 80  # A log line repeats an error if their ends agree: each has a prefix of its own.
_MEMORIES_THAT_SYNCHRONISE = ("Cuda", "Hip", "DML")  # On these, synchronising a binding waits for the device.


class NativeSession:
    """A runtime session, its run options and its ports. It is released with this object."""

    # `__del__` reads these even if `__init__` fails.
    handle = 0
    run_options = 0

    def __init__(self, api: Api, model: str | bytes, settings: SessionOptions) -> None:
        def create_session(session_options: int) -> int:
            if isinstance(model, bytes):
                return api.call_for_pointer("CreateSessionFromArray", api.env, model, len(model), session_options)
            return api.call_for_pointer("CreateSession", api.env, native_path(model), session_options)

        self.api = api
        # These are looked up in advance because, at exit, this object may outlive the modules.
        self._release_session = api.function("ReleaseSession")
        self._release_run_options = api.function("ReleaseRunOptions")
        self.handle, self.load_ns = _call_with_options(api, settings, create_session)
        self.inputs = session_ports(api, self.handle, "Input")
        self.outputs = session_ports(api, self.handle, "Output")
        self.run_options = create_run_options(api, settings, settings.io_binding)

    def run(self, inputs: dict[str, Raw], outputs: list[str]) -> list[Raw]:
        """One run, with every value copied. Nothing that is timed comes this way."""
        api = self.api
        input_values: dict[str, int] = {}
        output_values = (ctypes.c_void_p * len(outputs))()
        try:
            for name, raw in inputs.items():
                if raw is not None:
                    input_values[name] = create_value(api, raw)
            input_arguments = (text_array(input_values), pointer_array(input_values.values()), len(input_values))
            output_arguments = (text_array(outputs), len(outputs), output_values)
            api.call("Run", self.handle, None, *input_arguments, *output_arguments)
            return [read_value(api, value or 0) for value in output_values]
        finally:
            for value in (*input_values.values(), *output_values):
                api.call("ReleaseValue", value)

    def nodes_by_provider(self) -> dict[str, int]:
        """How many nodes each provider runs. Needs API 24, and RECORD_PLACEMENT among the configuration entries."""
        counts: dict[str, int] = {}
        for subgraph in self.api.pointer_list("Session_GetEpGraphAssignmentInfo", self.handle):
            provider = short_name(text_at(self.api.call_for_pointer("EpAssignedSubgraph_GetEpName", subgraph)))
            nodes = self.api.pointer_list("EpAssignedSubgraph_GetNodes", subgraph)
            counts[provider] = counts.get(provider, 0) + len(nodes)
        return counts

    def __del__(self) -> None:
        if self.handle:
            self._release_run_options(self.run_options)
            self._release_session(self.handle)


def compile_model(api: Api, model: str, settings: SessionOptions, target: str, embed: bool) -> int:
    """Writes a context model, and returns the nanoseconds that took."""

    def write_context_model(session_options: int) -> int:
        compile_options = api.call_for_pointer(
            "CreateModelCompilationOptionsFromSessionOptions", api.env, session_options
        )
        try:
            api.call("ModelCompilationOptions_SetInputModelPath", compile_options, native_path(model))
            api.call("ModelCompilationOptions_SetOutputModelPath", compile_options, native_path(target))
            api.call("ModelCompilationOptions_SetEpContextEmbedMode", compile_options, embed)
            api.call("CompileModel", api.env, compile_options)
        finally:
            api.call("ReleaseModelCompilationOptions", compile_options)
        return 0

    _, elapsed_ns = _call_with_options(api, settings, write_context_model)
    return elapsed_ns


def config_entries(settings: SessionOptions) -> dict[str, str]:
    """The session's configuration entries: those that other options stand for, and those that were given."""
    entries = {}
    if settings.flush_denormals:
        entries[FLUSH_DENORMALS] = "1"
    if settings.no_spin:
        entries["session.intra_op.allow_spinning"] = "0"
        if settings.parallel:
            entries["session.inter_op.allow_spinning"] = "0"
    return entries | settings.config


def _call_with_options(api: Api, settings: SessionOptions, function: Callable[[int], int]) -> tuple[int, int]:
    """Builds the C API's session options and calls the function with them.

    Returns its result, and the nanoseconds that both steps took.
    """
    _preload(settings.preload)
    log_start = _log.position()
    session_options = api.call_for_pointer("CreateSessionOptions")
    try:
        start_ns = time.perf_counter_ns()
        _configure_session(api, session_options, settings)
        result = function(session_options)
        return result, time.perf_counter_ns() - start_ns
    except RuntimeFailure as error:
        raise RuntimeFailure(_add_log_lines(str(error), _log.since(log_start)[-_LOG_LINES_SHOWN:])) from None
    finally:
        api.call("ReleaseSessionOptions", session_options)


def _add_log_lines(message: str, log_lines: list[str]) -> str:
    """The runtime often gives the cause of a failure only in its log."""
    lines = [message]
    for line in log_lines:
        repeats_message = line[-_LOG_TAIL_CHARACTERS:] in message or message in line
        if not repeats_message:
            lines.append(f"The runtime's log: {line}")
    return "\n".join(lines)


def _preload(libraries: list[str]) -> None:
    """Loads what can be loaded, in whatever order their dependencies allow. The provider reports what it lacks."""
    failed = []
    for library in libraries:
        try:
            ctypes.CDLL(library)
        except OSError:
            failed.append(library)
    if 0 < len(failed) < len(libraries):
        _preload(failed)


def _configure_session(api: Api, session_options: int, settings: SessionOptions) -> None:
    api.call("SetIntraOpNumThreads", session_options, settings.threads or 0)
    api.call("SetInterOpNumThreads", session_options, settings.inter_threads or 0)
    api.call("SetSessionExecutionMode", session_options, int(settings.parallel))
    if settings.opt_level == "layout" and api.version < _FIRST_VERSION_WITH_LAYOUT_LEVEL:
        raise RuntimeFailure(f"The optimisation level 'layout' needs ONNX Runtime 1.23 or newer, not {api.release}.")
    api.call("SetSessionGraphOptimizationLevel", session_options, _OPT_LEVELS[settings.opt_level])
    if settings.no_arena:
        api.call("DisableCpuMemArena", session_options)
    if settings.no_memory_pattern:
        api.call("DisableMemPattern", session_options)
    for key, value in config_entries(settings).items():
        api.call("AddSessionConfigEntry", session_options, encoded(key), encoded(value))
    for name, size in settings.fixed_dims.items():
        api.call("AddFreeDimensionOverrideByName", session_options, encoded(name), size)
    for denotation, size in settings.fixed_denotations.items():
        api.call("AddFreeDimensionOverride", session_options, encoded(denotation), size)
    if settings.optimised_path:
        api.call("SetOptimizedModelFilePath", session_options, native_path(settings.optimised_path))
    if settings.profile_prefix:
        api.call("EnableProfiling", session_options, native_path(settings.profile_prefix))
    for library in settings.custom_ops:
        api.call("RegisterCustomOpsLibrary_V2", session_options, native_path(library))
    append_providers(api, session_options, settings)


def create_run_options(api: Api, settings: SessionOptions, is_bound: bool) -> int:
    run_options = api.call_for_pointer("CreateRunOptions")
    # A failed run returns its message, so logging it as well would only cost time.
    api.call("RunOptionsSetRunLogSeverityLevel", run_options, _LOG_FATAL)
    entries = {}
    if is_bound:
        # The caller synchronises instead, so that it can time the submission apart from the whole run.
        entries["disable_synchronize_execution_providers"] = "1"
    for key, value in (entries | settings.run_config).items():
        api.call("AddRunConfigEntry", run_options, encoded(key), encoded(value))
    return run_options


def is_on_device(api: Api, memory: int) -> bool:
    return api.call_for_int("MemoryInfoGetDeviceType", memory) != _CPU_DEVICE


def provider_memory(api: Api, settings: SessionOptions) -> int | None:
    """The memory of the provider's device, by its usual name. None if it has none."""
    name = device_memory_name(settings.provider)
    if not name:
        return None
    device_id = int(settings.provider_options.get("device_id", 0))
    return api.call_for_pointer("CreateMemoryInfo", encoded(name), DEVICE_ALLOCATOR, device_id, DEFAULT_MEMORY_TYPE)


def output_memories(session: NativeSession, settings: SessionOptions) -> list[int]:
    """The memory in which each output is produced."""
    api = session.api
    if not api.has("SessionGetMemoryInfoForOutputs"):
        return _guess_output_memories(session, settings)
    memories = (ctypes.c_void_p * len(session.outputs))()
    api.call("SessionGetMemoryInfoForOutputs", session.handle, memories, len(memories))
    return [memory or api.cpu_memory for memory in memories]


def _guess_output_memories(session: NativeSession, settings: SessionOptions) -> list[int]:
    """Before 1.23 the runtime cannot say, so numeric tensors are taken to be in the provider's own memory."""
    api = session.api
    device_memory = provider_memory(api, settings) or api.cpu_memory
    memories = []
    for port in session.outputs:
        is_numeric_tensor = port.kind == "tensor" and port.dtype != "string"
        memories.append(device_memory if is_numeric_tensor else api.cpu_memory)
    return memories


def create_binding(session: NativeSession, inputs: dict[bytes, int], memories: list[int]) -> int:
    """A new IO binding. Binding an input copies it, once, to the device that reads it."""
    api = session.api
    binding = api.call_for_pointer("CreateIoBinding", session.handle)
    for name, value in inputs.items():
        api.call("BindInput", binding, name, value)
    api.call("SynchronizeBoundInputs", binding)
    for port, memory in zip(session.outputs, memories, strict=True):
        api.call("BindOutputToDevice", binding, encoded(port.name), memory)
    return binding


def create_fence(session: NativeSession, settings: SessionOptions, memories: list[int]) -> tuple[int, int] | None:
    """A tiny tensor on the device and one on the CPU, or None if the provider needs no fence.

    Synchronising a binding does not wait for every provider: on WebGPU it returns while the work is still queued, which
    reads hundreds of times too fast. A copy from the device queues behind that work, so it proves that a run has ended.
    """
    api = session.api
    device_memories = [memory for memory in memories if is_on_device(api, memory)]
    is_built_in = settings.provider not in settings.plugins  # A plugin need not implement synchronising.
    if not device_memories or (is_built_in and device_memory_name(settings.provider) in _MEMORIES_THAT_SYNCHRONISE):
        return None
    if not api.has("CopyTensors"):
        raise RuntimeFailure("IO binding on this provider needs ONNX Runtime 1.23 or newer, to wait for the device.")
    on_device = create_tensor_in(session, device_memories[0], "float32", [1])
    on_host = create_tensor_in(session, api.cpu_memory, "float32", [1])
    return on_device, on_host


def memory_name_of(api: Api, memory: int) -> str:
    return text_at(api.call_for_pointer("MemoryInfoGetName", memory))


def create_tensor_in(session: NativeSession, memory: int, dtype: str, shape: list[int]) -> int:
    """A tensor that is never released. On the CPU it holds zeros."""
    api = session.api
    is_on_cpu = not is_on_device(api, memory)
    allocator = api.allocator if is_on_cpu else api.call_for_pointer("CreateAllocator", session.handle, memory)
    sizes = (ctypes.c_int64 * len(shape))(*shape)
    value = api.call_for_pointer("CreateTensorAsOrtValue", allocator, sizes, len(sizes), api_number(dtype))
    if is_on_cpu:
        ctypes.memset(api.call_for_pointer("GetTensorMutableData", value), 0, byte_count(dtype, shape))
    return value


def bound_memory_names(session: NativeSession, binding: int) -> list[str]:
    """The names of the memories in which the tensors of a binding's last run really lie."""
    api = session.api
    names = []
    values = api.pointer_list("GetBoundOutputValues", binding, api.allocator)
    for port, value in zip(session.outputs, values, strict=False):
        if port.kind == "tensor" and api.call_for_int("HasValue", value):
            memory = api.call_for_pointer("GetTensorMemoryInfo", value)
            names.append(memory_name_of(api, memory))
        api.call("ReleaseValue", value)
    return names
