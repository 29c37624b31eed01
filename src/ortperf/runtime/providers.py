"""The one table of execution providers, their devices, and how each is added to a session.

Here `session_options` is the C API's handle, `settings` is ortperf's SessionOptions, and `options` are a provider's.
"""

from __future__ import annotations

import ctypes

from ortperf.errors import RuntimeFailure
from ortperf.runtime.api import Api, dict_arguments, encoded, pointer_array, text_array
from ortperf.system import native_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from ortperf.schema.options import SessionOptions

    # Adds one provider, with its options, to the session options.
    Append = Callable[[Api, int, dict[str, str]], None]

# What turns graph capture on: an option of the provider, or an entry in the session's configuration.
CAPTURE_OPTIONS = {
    "cuda": "enable_cuda_graph",
    "tensorrt": "trt_cuda_graph_enable",
    "nvtensorrtrtx": "enable_cuda_graph",
    "rocm": "enable_hip_graph",
    "webgpu": "enableGraphCapture",
}
CAPTURE_ENTRIES = ("ep.webgpuexecutionprovider.enableGraphCapture", "ep.dml.enable_graph_capture")

_ALIASES = {"mkldnn": "dnnl", "directml": "dml"}
# The bit that stands for each value of an option, where CoreML takes only flags.
_COREML_FLAGS = {
    "MLComputeUnits": {"ALL": 0, "CPUOnly": 0x1, "CPUAndGPU": 0x20},
    "EnableOnSubgraphs": {"0": 0, "1": 0x2},
    "RequireStaticInputShapes": {"0": 0, "1": 0x8},
    "ModelFormat": {"NeuralNetwork": 0, "MLProgram": 0x10},
}
_CUDA_ARENA_PREFIX = "arena."  # Such options of the CUDA provider configure its memory arena.
_DEVICE_KINDS = {0: "CPU", 1: "GPU", 2: "NPU"}  # The C API's OrtHardwareDeviceType.
_FIRST_VERSION_WITH_COREML_BY_NAME = 21
_FIRST_VERSION_WITH_MIGRAPHX_BY_NAME = 23
_GPU_PACKAGE = "the onnxruntime-gpu package"
_NNAPI_FLAGS = {
    "NNAPI_FLAG_USE_FP16": 1,
    "NNAPI_FLAG_USE_NCHW": 2,
    "NNAPI_FLAG_CPU_DISABLED": 4,
    "NNAPI_FLAG_CPU_ONLY": 8,
}
_dnnl_thread_counts: dict[str, ctypes.c_int] = {}  # Kept, since the provider reads one while a session is created.


class Provider:
    """`source` tells the user where to get it.

    `memory` is the runtime's name for its device memory, and `plugin` the Python package that ships it as a plugin.
    """

    def __init__(self, name: str, append: Append, source: str, memory: str = "", plugin: str = "") -> None:
        self.runtime_name = f"{name}ExecutionProvider"
        self.append = append
        self.source = source
        self.memory = memory
        self.plugin = plugin


class Device:
    """A piece of hardware as one provider offers it. `name` is that provider's."""

    def __init__(self, api: Api, index: int, handle: int) -> None:
        self.index = index
        self.handle = handle
        self.name: str = api.call("EpDevice_EpName", handle).decode()
        self.vendor: str = api.call("EpDevice_EpVendor", handle).decode(errors="replace")
        hardware = api.call("EpDevice_Device", handle)
        self.kind = _DEVICE_KINDS.get(api.call("HardwareDevice_Type", hardware), "other")
        self.metadata = read_key_values(api, api.call("EpDevice_EpMetadata", handle))
        self._api = api
        self._hardware = hardware

    @property
    def description(self) -> str:
        """The hardware's name where the system gives one, and otherwise its vendor, kind and model number."""
        api = self._api
        if name := read_key_values(api, api.call("HardwareDevice_Metadata", self._hardware)).get("Description"):
            return name
        vendor = api.call("HardwareDevice_Vendor", self._hardware).decode(errors="replace")
        model = api.call("HardwareDevice_DeviceId", self._hardware)
        return " ".join(filter(None, [vendor, self.kind, f"0x{model:04x}" if model else ""]))


def read_key_values(api: Api, pairs: int) -> dict[str, str]:
    keys = ctypes.POINTER(ctypes.c_char_p)()
    values = ctypes.POINTER(ctypes.c_char_p)()
    count = api.call_for_pointer("GetKeyValuePairs", pairs, ctypes.byref(keys), ctypes.byref(values))
    return {keys[index].decode(): values[index].decode(errors="replace") for index in range(count)}


def _by_name(name: str) -> Append:
    """For a provider that the C API's general function knows by name."""

    def append(api: Api, session_options: int, options: dict[str, str]) -> None:
        api.call("SessionOptionsAppendExecutionProvider", session_options, encoded(name), *dict_arguments(options))

    return append


def _by_own_function(suffix: str) -> Append:
    """For a provider that has a function of its own in the C API's table."""

    def append(api: Api, session_options: int, options: dict[str, str]) -> None:
        api.call(f"SessionOptionsAppendExecutionProvider_{suffix}", session_options, *dict_arguments(options))

    return append


def _by_options_object(name: str, suffix: str) -> Append:
    """For a provider whose options go into an object of their own."""

    def append(api: Api, session_options: int, options: dict[str, str]) -> None:
        arena_keys = [key for key in options if name == "CUDA" and key.startswith(_CUDA_ARENA_PREFIX)]
        arena_options = {key.removeprefix(_CUDA_ARENA_PREFIX): options[key] for key in arena_keys}
        own_options = {key: value for key, value in options.items() if key not in arena_keys}
        options_object = api.call_for_pointer(f"Create{name}ProviderOptions")
        try:
            api.call(f"Update{name}ProviderOptions", options_object, *dict_arguments(own_options))
            if arena_options:
                _set_cuda_arena(api, options_object, arena_options)
            api.call(f"SessionOptionsAppendExecutionProvider_{suffix}", session_options, options_object)
        finally:
            api.call(f"Release{name}ProviderOptions", options_object)

    return append


def _set_cuda_arena(api: Api, options_object: int, arena_options: dict[str, str]) -> None:
    if not all(value.isdecimal() for value in arena_options.values()):
        raise RuntimeFailure(f"the options {', '.join(arena_options)} take whole numbers")
    numbers = (ctypes.c_size_t * len(arena_options))(*map(int, arena_options.values()))
    # This stays allocated: the provider reads it while the session is created.
    arena = api.call_for_pointer("CreateArenaCfgV2", text_array(arena_options), numbers, len(arena_options))
    api.call("UpdateCUDAProviderOptionsWithValue", options_object, b"default_memory_arena_cfg", arena)


def _by_export(suffix: str, signature: str, bit_by_option: dict[str, int], default_flags: int = 0) -> Append:
    """For a provider whose function the library exports. It takes at most one integer, with a bit for each option."""
    symbol = f"OrtSessionOptionsAppendExecutionProvider_{suffix}"

    def append(api: Api, session_options: int, options: dict[str, str]) -> None:
        flags = default_flags
        for key, value in options.items():
            if key not in bit_by_option:
                raise RuntimeFailure(f"it has no option '{key}' (it has: {', '.join(bit_by_option) or 'none'})")
            if value.lower() in ("0", "false"):
                flags &= ~bit_by_option[key]
            else:
                flags |= bit_by_option[key]
        if bit_by_option:
            api.call_exported(symbol, signature, session_options, flags)
        else:
            api.call_exported(symbol, signature, session_options)

    return append


def _append_cpu(api: Api, session_options: int, options: dict[str, str]) -> None:
    """Every session has the CPU provider already."""
    if options:
        raise RuntimeFailure(f"it takes no options, and was given {', '.join(options)}")


def _append_dnnl(api: Api, session_options: int, options: dict[str, str]) -> None:
    """It takes its number of threads as the address of an integer."""
    options = dict(options)
    threads = options.pop("num_of_threads", "")
    if threads:
        if not threads.isdecimal():
            raise RuntimeFailure("its option num_of_threads takes a whole number")
        number = _dnnl_thread_counts.setdefault(threads, ctypes.c_int(int(threads)))
        options["threadpool_args"] = str(ctypes.addressof(number))
    _by_options_object("Dnnl", "Dnnl")(api, session_options, options)


def _append_directml(api: Api, session_options: int, options: dict[str, str]) -> None:
    api.call("DisableMemPattern", session_options)  # DirectML cannot run with it.
    _by_name("DML")(api, session_options, options)


def _append_coreml(api: Api, session_options: int, options: dict[str, str]) -> None:
    if api.version >= _FIRST_VERSION_WITH_COREML_BY_NAME:
        _by_name("CoreML")(api, session_options, options)
        return
    flags = 0
    for key, value in options.items():
        if key not in _COREML_FLAGS:
            raise RuntimeFailure(f"before ONNX Runtime 1.21, its only options are {', '.join(_COREML_FLAGS)}")
        if value not in _COREML_FLAGS[key]:
            raise RuntimeFailure(f"before ONNX Runtime 1.21, its {key} is one of {', '.join(_COREML_FLAGS[key])}")
        flags |= _COREML_FLAGS[key][value]
    api.call_exported("OrtSessionOptionsAppendExecutionProvider_CoreML", "s:pu", session_options, flags)


def _append_migraphx(api: Api, session_options: int, options: dict[str, str]) -> None:
    if api.version >= _FIRST_VERSION_WITH_MIGRAPHX_BY_NAME:
        _by_name("MIGraphX")(api, session_options, options)
        return
    device_id = options.get("device_id", "0")
    if set(options) - {"device_id"} or not device_id.isdecimal():
        raise RuntimeFailure("before ONNX Runtime 1.23, its only option here is a numeric device_id")
    api.call_exported("OrtSessionOptionsAppendExecutionProvider_MIGraphX", "s:pi", session_options, int(device_id))


PROVIDERS = {
    "cpu": Provider("CPU", _append_cpu, "every package"),
    "cuda": Provider(
        "CUDA",
        _by_options_object("CUDA", "CUDA_V2"),
        f"{_GPU_PACKAGE}, or onnxruntime-ep-cuda12 or 13",
        memory="Cuda",
        plugin="onnxruntime_ep_cuda",
    ),
    "tensorrt": Provider("Tensorrt", _by_options_object("TensorRT", "TensorRT_V2"), _GPU_PACKAGE, memory="Cuda"),
    "nvtensorrtrtx": Provider(
        "NvTensorRTRTX",
        _by_name("NvTensorRtRtx"),
        "the onnxruntime-ep-nv-tensorrt-rtx package",
        memory="Cuda",
        plugin="onnxruntime_ep_nv_tensorrt_rtx",
    ),
    "openvino": Provider(
        "OpenVINO",
        _by_own_function("OpenVINO_V2"),
        "the onnxruntime-openvino or onnxruntime-ep-openvino package",
        plugin="onnxruntime_ep_openvino",
    ),
    "dnnl": Provider("Dnnl", _append_dnnl, "a build with --use_dnnl"),
    "acl": Provider("ACL", _by_export("ACL", "s:pb", {"enable_fast_math": 1}), "a build with --use_acl"),
    "armnn": Provider(
        "ArmNN", _by_export("ArmNN", "s:pi", {"use_arena": 1}, default_flags=1), "a build with --use_armnn"
    ),
    "dml": Provider("Dml", _append_directml, "the onnxruntime-directml package", memory="DML"),
    "coreml": Provider("CoreML", _append_coreml, "the onnxruntime package for macOS"),
    "nnapi": Provider("Nnapi", _by_export("Nnapi", "s:pu", _NNAPI_FLAGS), "an Android build with --use_nnapi"),
    "qnn": Provider("QNN", _by_name("QNN"), "the onnxruntime-qnn package", plugin="onnxruntime_qnn"),
    "snpe": Provider("SNPE", _by_name("SNPE"), "a build with --use_snpe"),
    "vsinpu": Provider("VSINPU", _by_export("VSINPU", "s:p", {}), "a build with --use_vsinpu"),
    "migraphx": Provider("MIGraphX", _append_migraphx, "the onnxruntime-migraphx package", memory="Hip"),
    "rocm": Provider("ROCM", _by_options_object("ROCM", "ROCM"), "the onnxruntime-rocm package", memory="Hip"),
    "xnnpack": Provider("Xnnpack", _by_name("XNNPACK"), "a build with --use_xnnpack"),
    "vitisai": Provider("VitisAI", _by_own_function("VitisAI"), "a build with --use_vitisai"),
    "webgpu": Provider(
        "WebGpu",
        _by_name("WebGPU"),
        "the onnxruntime-ep-webgpu package",
        memory="WebGPU_Buffer",
        plugin="onnxruntime_ep_webgpu",
    ),
}


def short_name(name: str) -> str:
    """'cuda' for 'CUDAExecutionProvider' or 'CUDA'."""
    lowered = name.lower().removesuffix("executionprovider")
    return _ALIASES.get(lowered, lowered)


def device_memory_name(provider: str) -> str:
    """The runtime's name for a provider's device memory. It is empty if there is none, or the provider is unknown."""
    return PROVIDERS[provider].memory if provider in PROVIDERS else ""


def is_cuda_based(provider: str) -> bool:
    return device_memory_name(provider) == "Cuda"


def captures_graph(settings: SessionOptions) -> bool:
    """Whether the provider records a run's work once, and then only replays it."""
    values = [settings.provider_options.get(CAPTURE_OPTIONS.get(settings.provider, ""), "")]
    values += [settings.config.get(key, "") for key in CAPTURE_ENTRIES if device_memory_name(settings.provider)]
    return any(value.lower() in ("1", "true") for value in values)


def built_in_providers(api: Api) -> list[str]:
    """The short names of the providers in this build. Being listed does not mean that one can load."""
    runtime_names = ctypes.POINTER(ctypes.c_char_p)()
    count = api.call_for_int("GetAvailableProviders", ctypes.byref(runtime_names))
    names = [short_name(runtime_names[index].decode()) for index in range(count)]
    api.call("ReleaseAvailableProviders", runtime_names, count)
    return names


def register_plugins(api: Api, plugins: dict[str, str]) -> None:
    """Registers each plugin's library under its name, unless that library is registered already."""
    for name, library in plugins.items():
        if library in api.plugins.values():
            continue
        try:
            api.call("RegisterExecutionProviderLibrary", api.env, encoded(name), native_path(library))
        except RuntimeFailure as error:
            raise RuntimeFailure(f"The plugin '{name}' did not load from {library}: {error}") from None
        api.plugins[name] = library


def list_devices(api: Api) -> list[Device]:
    return [Device(api, index, handle) for index, handle in enumerate(api.pointer_list("GetEpDevices", api.env))]


def _options_by_provider(api: Api, settings: SessionOptions) -> dict[str, dict[str, str]]:
    """The providers to add, in order. If the settings name only devices, those devices' providers are added."""
    providers = {settings.provider: settings.provider_options} | settings.more_providers
    if list(providers) == ["cpu"] and _selects_devices(settings):
        devices = _selected_devices(api, settings)
        if not devices:
            raise RuntimeFailure("No device has that metadata: 'ortperf providers' lists them.")
        return {short_name(device.name): settings.provider_options for device in devices}
    if "tensorrt" in providers and not _is_added_by_device(api, "tensorrt", settings):
        # CUDA follows, so that the nodes that TensorRT leaves stay on the GPU.
        providers["cuda"] = {"device_id": providers["tensorrt"].get("device_id", "0")} | providers.get("cuda", {})
    return providers


def _is_added_by_device(api: Api, name: str, settings: SessionOptions) -> bool:
    return name != "cpu" and (_selects_devices(settings) or _is_from_plugin(api, name, settings))


def chosen_devices(api: Api, settings: SessionOptions) -> list[Device]:
    """The devices that a session would be given, for those of its providers that are added by device."""
    register_plugins(api, settings.plugins)
    names = [name for name in _options_by_provider(api, settings) if _is_added_by_device(api, name, settings)]
    return [device for name in names for device in _devices_to_use(api, name, settings)]


def append_providers(api: Api, session_options: int, settings: SessionOptions) -> None:
    """Adds the providers that the settings ask for."""
    register_plugins(api, settings.plugins)
    for name, options in _options_by_provider(api, settings).items():
        try:
            _append_provider(api, session_options, name, options, settings)
        except RuntimeFailure as error:
            raise RuntimeFailure(f"The provider '{name}' did not load: {error}") from None


def _append_provider(
    api: Api, session_options: int, name: str, options: dict[str, str], settings: SessionOptions
) -> None:
    if name == "cpu":
        _append_cpu(api, session_options, options)
    elif _is_added_by_device(api, name, settings):
        devices = pointer_array(device.handle for device in _devices_to_use(api, name, settings))
        arguments = (session_options, api.env, devices, len(devices), *dict_arguments(options))
        api.call("SessionOptionsAppendExecutionProvider_V2", *arguments)
    elif name in built_in_providers(api):
        PROVIDERS[name].append(api, session_options, options)
    else:
        raise RuntimeFailure(
            f"ONNX Runtime {api.release} at {api.path} does not have it. It comes with {PROVIDERS[name].source}: "
            "install that, or choose it with --runtime."
        )


def _is_from_plugin(api: Api, name: str, settings: SessionOptions) -> bool:
    """A plugin can be registered under any name, so it may be the source of any provider that the build lacks."""
    if not settings.plugins:
        return False
    return name in settings.plugins or name not in built_in_providers(api)


def _selects_devices(settings: SessionOptions) -> bool:
    return bool(settings.devices or settings.device_filter)


def _selected_devices(api: Api, settings: SessionOptions) -> list[Device]:
    """The devices that the user selected, by index or else by any one entry of metadata. By default, all of them."""
    devices = list_devices(api)
    for index in settings.devices:
        if index >= len(devices):
            raise RuntimeFailure(f"There is no device {index}: 'ortperf providers' lists 0 to {len(devices) - 1}.")
    if settings.devices:
        return [devices[index] for index in settings.devices]
    if settings.device_filter:
        wanted = {(key, value) for key, values in settings.device_filter.items() for value in values.split()}
        return [device for device in devices if device.metadata.items() & wanted]
    return devices


def _devices_to_use(api: Api, name: str, settings: SessionOptions) -> list[Device]:
    """A provider's devices: all those selected by index, or else the first that suits."""
    devices = [device for device in _selected_devices(api, settings) if short_name(device.name) == name]
    if not devices:
        missing = "no such device" if _selects_devices(settings) else "no device"
        offered = ", ".join(f"{index}: {device.name}" for index, device in enumerate(list_devices(api)))
        raise RuntimeFailure(f"it offers {missing} here (the devices are {offered})")
    return devices if settings.devices else devices[:1]
