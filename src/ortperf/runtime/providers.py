"""The one table of execution providers, their devices, and how each is added to a session."""

from __future__ import annotations

import ctypes

from ortperf.errors import RuntimeFailure
from ortperf.runtime.api import Api, encoded, key_values, pointers, texts
from ortperf.system import native_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    Append = Callable[[Api, int, dict[str, str]], object]

_ARENA = "arena."


def _nothing(api: Api, session: int, options: dict[str, str]) -> None:
    if options:
        raise RuntimeFailure(f"it takes no options, and was given {', '.join(options)}")


def _by_name(name: str) -> Append:
    return lambda api, session, options: api.call(
        "SessionOptionsAppendExecutionProvider", session, encoded(name), *key_values(options)
    )


def _by_slot(suffix: str) -> Append:
    return lambda api, session, options: api.call(
        f"SessionOptionsAppendExecutionProvider_{suffix}", session, *key_values(options)
    )


def _set_cuda_arena(api: Api, holder: int, entries: dict[str, str]) -> None:
    if not all(value.isdecimal() for value in entries.values()):
        raise RuntimeFailure(f"the options {', '.join(entries)} take whole numbers")
    sizes = (ctypes.c_size_t * len(entries))(*map(int, entries.values()))
    # This stays allocated: the provider reads it while the session is created.
    arena = api.new("CreateArenaCfgV2", texts(entries), sizes, len(entries))
    api.call("UpdateCUDAProviderOptionsWithValue", holder, b"default_memory_arena_cfg", arena)


def _by_options_object(name: str, suffix: str) -> Append:
    def append(api: Api, session: int, options: dict[str, str]) -> None:
        arena = [key for key in options if name == "CUDA" and key.startswith(_ARENA)]
        holder = api.new(f"Create{name}ProviderOptions")
        try:
            plain = {key: value for key, value in options.items() if key not in arena}
            api.call(f"Update{name}ProviderOptions", holder, *key_values(plain))
            if arena:
                _set_cuda_arena(api, holder, {key.removeprefix(_ARENA): options[key] for key in arena})
            api.call(f"SessionOptionsAppendExecutionProvider_{suffix}", session, holder)
        finally:
            api.call(f"Release{name}ProviderOptions", holder)

    return append


def _by_export(suffix: str, signature: str, bits: dict[str, int], default: int = 0) -> Append:
    """These take at most one integer, in which each option that is on sets its bit."""

    def append(api: Api, session: int, options: dict[str, str]) -> None:
        flags = default
        for key, value in options.items():
            if key not in bits:
                raise RuntimeFailure(f"it has no option '{key}' (it has: {', '.join(bits) or 'none'})")
            flags = flags & ~bits[key] if value.lower() in ("0", "false") else flags | bits[key]
        arguments = (session, flags) if bits else (session,)
        api.call_exported(f"OrtSessionOptionsAppendExecutionProvider_{suffix}", signature, *arguments)

    return append


_cuda = _by_options_object("CUDA", "CUDA_V2")
_NNAPI_FLAGS = {
    "NNAPI_FLAG_USE_FP16": 1,
    "NNAPI_FLAG_USE_NCHW": 2,
    "NNAPI_FLAG_CPU_DISABLED": 4,
    "NNAPI_FLAG_CPU_ONLY": 8,
}


def _tensorrt(api: Api, session: int, options: dict[str, str]) -> None:
    """CUDA follows, so that what TensorRT leaves stays on the GPU."""
    _by_options_object("TensorRT", "TensorRT_V2")(api, session, options)
    _cuda(api, session, {"device_id": options.get("device_id", "0")})


def _directml(api: Api, session: int, options: dict[str, str]) -> None:
    api.call("DisableMemPattern", session)  # DirectML cannot run with it.
    _by_name("DML")(api, session, options)


def _migraphx(api: Api, session: int, options: dict[str, str]) -> None:
    if api.version >= 23:
        _by_name("MIGraphX")(api, session, options)
    elif set(options) - {"device_id"} or not options.get("device_id", "0").isdecimal():
        raise RuntimeFailure("before ONNX Runtime 1.23, its only option here is a numeric device_id")
    else:
        api.call_exported(
            "OrtSessionOptionsAppendExecutionProvider_MIGraphX", "s:pi", session, int(options.get("device_id", 0))
        )


class Provider:
    """`memory` is the runtime's name for its device memory, and `plugin` the Python package that ships it as one."""

    def __init__(self, stem: str, append: Append, source: str, memory: str = "", plugin: str = "") -> None:
        self.runtime_name, self.append = f"{stem}ExecutionProvider", append
        self.source, self.memory, self.plugin = source, memory, plugin


_GPU = "the onnxruntime-gpu package"
PROVIDERS = {
    "cpu": Provider("CPU", _nothing, "every package"),
    "cuda": Provider("CUDA", _cuda, _GPU, "Cuda"),
    "tensorrt": Provider("Tensorrt", _tensorrt, _GPU, "Cuda"),
    "nvtensorrtrtx": Provider("NvTensorRTRTX", _by_name("NvTensorRtRtx"), "a build with --use_nv_tensorrt_rtx", "Cuda"),
    "openvino": Provider("OpenVINO", _by_slot("OpenVINO_V2"), "the onnxruntime-openvino package"),
    "dnnl": Provider("Dnnl", _by_options_object("Dnnl", "Dnnl"), "a build with --use_dnnl"),
    "acl": Provider("ACL", _by_export("ACL", "s:pb", {"enable_fast_math": 1}), "a build with --use_acl"),
    "armnn": Provider("ArmNN", _by_export("ArmNN", "s:pi", {"use_arena": 1}, 1), "a build with --use_armnn"),
    "dml": Provider("Dml", _directml, "the onnxruntime-directml package", "DML"),
    "coreml": Provider("CoreML", _by_name("CoreML"), "the onnxruntime package for macOS"),
    "nnapi": Provider("Nnapi", _by_export("Nnapi", "s:pu", _NNAPI_FLAGS), "an Android build with --use_nnapi"),
    "qnn": Provider("QNN", _by_name("QNN"), "the onnxruntime-qnn package"),
    "snpe": Provider("SNPE", _by_name("SNPE"), "a build with --use_snpe"),
    "vsinpu": Provider("VSINPU", _by_export("VSINPU", "s:p", {}), "a build with --use_vsinpu"),
    "migraphx": Provider("MIGraphX", _migraphx, "the onnxruntime-migraphx package", "Hip"),
    "rocm": Provider("ROCM", _by_options_object("ROCM", "ROCM"), "the onnxruntime-rocm package", "Hip"),
    "xnnpack": Provider("Xnnpack", _by_name("XNNPACK"), "a build with --use_xnnpack"),
    "vitisai": Provider("VitisAI", _by_slot("VitisAI"), "a build with --use_vitisai"),
    "webgpu": Provider(
        "WebGpu", _by_name("WebGPU"), "the onnxruntime-ep-webgpu package", "WebGPU_Buffer", "onnxruntime_ep_webgpu"
    ),
}


def short_name(name: str) -> str:
    """'cuda' for 'CUDAExecutionProvider' or 'CUDA'."""
    lowered = name.lower().removesuffix("executionprovider")
    return {"mkldnn": "dnnl", "directml": "dml"}.get(lowered, lowered)


def built_in(api: Api) -> list[str]:
    """The short names of the providers in this build. Being listed does not mean that one can load."""
    names, count = ctypes.POINTER(ctypes.c_char_p)(), ctypes.c_int()
    api.call("GetAvailableProviders", ctypes.byref(names), ctypes.byref(count))
    found = [short_name(names[index].decode()) for index in range(count.value)]
    api.call("ReleaseAvailableProviders", names, count)
    return found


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
