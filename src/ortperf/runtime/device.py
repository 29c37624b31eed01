"""A session's device: which it is, what its memory holds, and copies to and from it."""

from __future__ import annotations

from ortperf.errors import RuntimeFailure
from ortperf.runtime.api import pointer_array
from ortperf.runtime.cuda import loaded_cuda
from ortperf.runtime.native_session import (
    create_tensor_in,
    is_on_device,
    output_memories,
    provider_memory,
)
from ortperf.runtime.ports import byte_count
from ortperf.runtime.providers import chosen_devices, is_cuda_based, list_devices, read_key_values, short_name
from ortperf.runtime.values import read_value, type_and_shape

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.runtime.native_session import NativeSession
    from ortperf.runtime.values import Raw
    from ortperf.schema.options import SessionOptions


class SessionDevice:
    def __init__(self, session: NativeSession, settings: SessionOptions) -> None:
        self._session = session
        self._api = session.api
        self._settings = settings
        on_device = [memory for memory in output_memories(session, settings) if is_on_device(self._api, memory)]
        # Every output may be made on the CPU, and a provider may have no memory of its own.
        self.memory = on_device[0] if on_device else provider_memory(self._api, settings)
        self._cuda = loaded_cuda() if is_cuda_based(settings.provider) else None

    @property
    def _number(self) -> int:
        return self._api.call_for_int("MemoryInfoGetId", self.memory) if self.memory else 0

    def name(self) -> str | None:
        """From the runtime's list of devices. None if that does not tell which one the session has."""
        if not self._api.has("GetEpDevices"):
            return None
        devices = chosen_devices(self._api, self._settings) or [
            device for device in list_devices(self._api) if short_name(device.name) == self._settings.provider
        ]
        names = {device.description for device in devices}
        return names.pop() if len(names) == 1 else None

    def pci_address(self) -> str | None:
        return self._cuda.pci_address(self._number) if self._cuda else None

    def library_versions(self) -> dict[str, str]:
        return self._cuda.library_versions() if self._cuda else {}

    def arena_statistics(self) -> dict[str, str]:
        """Such as MaxInUse and TotalAllocated. Empty where the runtime or the provider keeps none."""
        api = self._api
        if not self.memory or not api.has("AllocatorGetStats"):
            return {}
        try:
            allocator = api.call_for_pointer("CreateAllocator", self._session.handle, self.memory)
        except RuntimeFailure:  # No node runs on the provider.
            return {}
        try:
            pairs = api.call_for_pointer("AllocatorGetStats", allocator)
        except RuntimeFailure:
            return {}
        finally:
            api.call("ReleaseAllocator", allocator)
        statistics = read_key_values(api, pairs)
        api.call("ReleaseKeyValuePairs", pairs)
        return statistics

    def tensor_like(self, value: int) -> int:
        """A tensor on the device with the type and shape of another. It keeps its address, and is never released."""
        return create_tensor_in(self._session, self.memory or self._api.cpu_memory, *type_and_shape(self._api, value))

    def copy(self, target: int, source: int) -> None:
        """Between two tensors of one type and shape. The runtime can do that itself only for a plugin."""
        api = self._api
        size_bytes = byte_count(*type_and_shape(api, source))
        if not size_bytes:
            return
        if self._cuda:
            target_address = api.call_for_pointer("GetTensorMutableData", target)
            source_address = api.call_for_pointer("GetTensorMutableData", source)
            self._cuda.copy(target_address, source_address, size_bytes, self._number)
        elif api.has("CopyTensors"):
            api.call("CopyTensors", api.env, pointer_array([source]), pointer_array([target]), None, 1)
        else:
            raise RuntimeFailure("Graph capture on this provider needs ONNX Runtime 1.23 or newer.")

    def read(self, value: int) -> Raw:
        """A copy of a tensor, wherever it lies."""
        api = self._api
        if not is_on_device(api, api.call_for_pointer("GetTensorMemoryInfo", value)):
            return read_value(api, value)
        on_host = create_tensor_in(self._session, api.cpu_memory, *type_and_shape(api, value))
        try:
            self.copy(on_host, value)
            return read_value(api, on_host)
        finally:
            api.call("ReleaseValue", on_host)
