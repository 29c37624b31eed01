"""Plugin providers and their devices, and the choice between a plugin and a provider of the build."""

from __future__ import annotations

import ctypes

from ortperf.errors import RuntimeFailure
from ortperf.runtime.api import Api, encoded, key_values, pointers
from ortperf.runtime.providers import PROVIDERS, built_in, short_name
from ortperf.system import native_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.schema.options import SessionOptions


class Device:
    def __init__(self, api: Api, handle: int) -> None:
        self.handle = handle
        self.name: str = api.call("EpDevice_EpName", handle).decode()
        self.vendor: str = api.call("EpDevice_EpVendor", handle).decode(errors="replace")
        kind = api.call("HardwareDevice_Type", api.call("EpDevice_Device", handle))
        self.kind = {0: "CPU", 1: "GPU", 2: "NPU"}.get(kind, "other")
        keys, values = ctypes.POINTER(ctypes.c_char_p)(), ctypes.POINTER(ctypes.c_char_p)()
        count = api.new(
            "GetKeyValuePairs", api.call("EpDevice_EpMetadata", handle), ctypes.byref(keys), ctypes.byref(values)
        )
        self.metadata: dict[str, str] = {keys[at].decode(): values[at].decode(errors="replace") for at in range(count)}


def register_plugins(api: Api, plugins: dict[str, str]) -> None:
    for name, library in plugins.items():
        if library not in api.plugins.values():
            try:
                api.call("RegisterExecutionProviderLibrary", api.env, encoded(name), native_path(library))
            except RuntimeFailure as error:
                raise RuntimeFailure(f"The plugin '{name}' did not load from {library}: {error}") from None
            api.plugins[name] = library


def list_devices(api: Api) -> list[Device]:
    return [Device(api, handle) for handle in api.listing("GetEpDevices", api.env)]


def _selected(api: Api, settings: SessionOptions) -> list[Device]:
    """The devices that the user picked, by index or else by metadata."""
    devices = list_devices(api)
    for index in settings.devices:
        if index >= len(devices):
            raise RuntimeFailure(f"There is no device {index}: 'ortperf providers' lists 0 to {len(devices) - 1}.")
    if settings.devices:
        return [devices[index] for index in settings.devices]
    wanted = settings.device_filter.items()
    return [each for each in devices if not wanted or any(each.metadata.get(key) == value for key, value in wanted)]


def _append(api: Api, session: int, name: str, options: dict[str, str], settings: SessionOptions) -> None:
    picked = bool(settings.devices or settings.device_filter)
    if name != "cpu" and (picked or (settings.plugins and (name in settings.plugins or name not in built_in(api)))):
        handles = [device.handle for device in _selected(api, settings) if short_name(device.name) == name]
        if not handles:
            offered = ", ".join(f"{index}: {device.name}" for index, device in enumerate(list_devices(api)))
            raise RuntimeFailure(f"it offers no {'such ' if picked else ''}device here (the devices are {offered})")
        handles = handles if settings.devices else handles[:1]
        arguments = session, api.env, pointers(handles), len(handles), *key_values(options)
        api.call("SessionOptionsAppendExecutionProvider_V2", *arguments)
    elif name == "cpu" or name in built_in(api):
        PROVIDERS[name].append(api, session, options)
    else:
        raise RuntimeFailure(
            f"ONNX Runtime {api.release} at {api.path} does not have it. It comes with {PROVIDERS[name].source}: "
            "install that, or choose it with --runtime."
        )


def append_providers(api: Api, session: int, settings: SessionOptions) -> None:
    register_plugins(api, settings.plugins)
    wanted = {settings.provider: settings.provider_options} | settings.more_providers
    if list(wanted) == ["cpu"] and (settings.devices or settings.device_filter):
        wanted = {short_name(device.name): settings.provider_options for device in _selected(api, settings)}
        if not wanted:
            raise RuntimeFailure("No device has that metadata: 'ortperf providers' lists them.")
    for name, options in wanted.items():
        try:
            _append(api, session, name, options, settings)
        except RuntimeFailure as error:
            raise RuntimeFailure(f"The provider '{name}' did not load: {error}") from None
