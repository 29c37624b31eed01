"""Keeps a session's inputs and outputs in its provider's memory."""

from __future__ import annotations

import ctypes

from ortperf.errors import RuntimeFailure
from ortperf.runtime.api import encoded, text_at
from ortperf.runtime.elements import api_number
from ortperf.runtime.opening import OpenSession
from ortperf.runtime.providers import PROVIDERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.schema.options import SessionOptions

_CPU_DEVICE = 0
_WAITS_WHEN_ASKED = ("Cuda", "Hip", "DML")


def output_memories(session: OpenSession, settings: SessionOptions) -> list[int]:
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


def create_binding(session: OpenSession, inputs: dict[bytes, int], memories: list[int]) -> int:
    """Binding an input copies it, once, to the device that reads it."""
    api = session.api
    binding = api.new("CreateIoBinding", session.handle)
    for name, value in inputs.items():
        api.call("BindInput", binding, name, value)
    api.call("SynchronizeBoundInputs", binding)
    for port, memory in zip(session.outputs, memories, strict=True):
        api.call("BindOutputToDevice", binding, encoded(port.name), memory)
    return binding


def create_fence(session: OpenSession, settings: SessionOptions, memories: list[int]) -> tuple[int, int] | None:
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


def bound_memory_names(session: OpenSession, binding: int) -> list[str]:
    """Where the tensors of a binding's last run really lie."""
    api, names = session.api, []
    for port, value in zip(session.outputs, api.listing("GetBoundOutputValues", binding, api.allocator), strict=False):
        if port.kind == "tensor" and api.number("HasValue", value):
            names.append(text_at(api.new("MemoryInfoGetName", api.new("GetTensorMemoryInfo", value))))
        api.call("ReleaseValue", value)
    return names
