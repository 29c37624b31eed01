"""Prepares session options for use: checks their names, and finds the libraries that they stand for."""

import json
import os
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from ortperf.errors import RuntimeFailure, UsageError, unknown_name
from ortperf.runtime.libraries import find_library
from ortperf.runtime.providers import PROVIDERS, captures_graph, is_cuda_based, short_name
from ortperf.schema.options import SessionOptions

_SUCCESSOR_OF_REMOVED_PROVIDER = {"ngraph": "openvino", "nuphar": None}
# These providers have a thread pool of their own, which the session's count does not reach.
_THREAD_OPTIONS = {"openvino": "num_of_threads", "dnnl": "num_of_threads", "xnnpack": "intra_op_num_threads"}
_DROPPED_BY_OPENVINO = ("enable_vpu_fast_compile", "enable_npu_fast_compile", "use_compiled_network", "blob_dump_path")
# An old spelling of OpenVINO's device_type, such as GPU.1_FP16.
_DEVICE_WITH_PRECISION = re.compile(r"(?P<device>\w+(?:\.\d+)?)_(?P<precision>FP32|FP16|U8)")
_EXTENSIONS_LIBRARY = "_extensions_pydll*.[sp][oy]*"  # It ends in .so or .pyd.
_NVIDIA_FILE_PATTERNS = ("nvidia/*/lib/*.so.*", "nvidia/*/bin/**/*.dll", "tensorrt_libs/*")
_TORCH_FILE_PATTERNS = ("torch/lib/*.dll",)  # On Windows, PyTorch's wheel holds NVIDIA's libraries itself.
# The libraries that the CUDA and TensorRT providers need, without TensorRT's builder resources and cufftw.
_NVIDIA_LIBRARY = re.compile(
    r"(lib)?(cudart|cublas|cufft|curand|cudnn|nvrtc|nvJitLink|nvinfer|nvonnxparser)(?!_builder|w)"
)


def resolve_options(options: SessionOptions, runs_here: bool = True) -> tuple[SessionOptions, list[str]]:
    """The options as the runtime layer takes them, and notes for the user.

    If the session runs on another machine, that one must call `with_installed_libraries`.
    """
    plugins = {name: _existing_library(library) for name, library in options.plugins.items()}
    provider = _checked_provider_name(options.provider, has_plugins=bool(plugins))
    provider_options, notes = _resolve_provider_options(provider, options)
    more_providers = {
        _checked_provider_name(name, has_plugins=bool(plugins)): its_options
        for name, its_options in options.more_providers.items()
    }
    resolved = replace(
        options,
        provider=provider,
        provider_options=provider_options,
        more_providers=more_providers,
        plugins=plugins,
        custom_ops=[_custom_ops_library(library) for library in options.custom_ops],
    )
    if captures_graph(resolved) and not resolved.io_binding:
        resolved.io_binding = True
        notes.append("A captured graph works only on bound buffers, so --io-binding is on and copies are not timed.")
    if provider == "xnnpack":  # The runtime's own pool would spin beside XNNPACK's.
        resolved.config = {"session.intra_op.allow_spinning": "0"} | options.config
    return with_installed_libraries(resolved) if runs_here else resolved, notes


def with_installed_libraries(options: SessionOptions) -> SessionOptions:
    """Adds what this machine has for the provider: its plugin, and NVIDIA's libraries."""
    provider = options.provider
    if not options.plugins and (library := installed_plugin(provider, options.runtime)):
        options = replace(options, plugins={provider: library})
    if provider == "openvino" and options.plugins:
        options = _for_openvino_plugin(options)
    return replace(options, preload=_nvidia_libraries(options.runtime) if is_cuda_based(provider) else [])


def _for_openvino_plugin(options: SessionOptions) -> SessionOptions:
    """The plugin takes its device from the runtime's list, and its threads from OpenVINO's own configuration."""
    provider_options = dict(options.provider_options)
    device_filter = options.device_filter
    if not options.devices and "device_type" in provider_options:
        device_filter = {"ov_device": provider_options.pop("device_type")} | device_filter
    if "load_config" not in provider_options and "num_of_threads" in provider_options:
        config = {"CPU": {"INFERENCE_NUM_THREADS": provider_options.pop("num_of_threads")}}
        provider_options["load_config"] = json.dumps(config)
    return replace(options, provider_options=provider_options, device_filter=device_filter)


def installed_plugin(name: str, runtime: str | None = None) -> str | None:
    """The library of a provider whose plugin package is installed, unless the runtime has its own."""
    package = PROVIDERS[name].plugin if name in PROVIDERS else ""
    if not package or not find_spec(package):
        return None
    own_libraries = Path(find_library(runtime)).parent.glob("*onnxruntime_providers_*")
    if any(name in library.name.replace("_", "") for library in own_libraries):
        return None
    try:
        return str(import_module(package).get_library_path())
    except (ImportError, OSError, RuntimeError) as error:
        raise RuntimeFailure(f"The package {package} is damaged ({error}). Install it again.") from None


def _checked_provider_name(given: str, has_plugins: bool) -> str:
    """The provider's short name. A plugin may bring a provider of any name."""
    name = short_name(given)
    if name in _SUCCESSOR_OF_REMOVED_PROVIDER:
        message = f"The provider '{name}' is in no supported ONNX Runtime."
        if successor := _SUCCESSOR_OF_REMOVED_PROVIDER[name]:
            message += f" Its successor is {successor}."
        raise UsageError(message)
    if name not in PROVIDERS and not has_plugins:
        raise unknown_name("provider", given, PROVIDERS)
    return name


def _resolve_provider_options(provider: str, options: SessionOptions) -> tuple[dict[str, str], list[str]]:
    """The provider's own options, and notes for the user."""
    implied = {}
    if provider in _THREAD_OPTIONS and options.threads:
        implied[_THREAD_OPTIONS[provider]] = str(options.threads)
    if provider == "dnnl" and options.no_arena:
        implied["use_arena"] = "0"
    if provider == "openvino":
        return _update_openvino_options(implied | options.provider_options)
    return implied | options.provider_options, []


def _update_openvino_options(given: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Translates the spellings of older OpenVINO providers. Also returns a note for each option that is skipped."""
    options = {}
    notes = []
    for key, value in given.items():
        if key in _DROPPED_BY_OPENVINO:
            notes.append(f"OpenVINO no longer has the option {key}, so it is skipped.")
        elif key == "device_memory_name":  # An option of onnxruntime_perf_test, which the provider itself refuses.
            notes.append("device_memory_name is skipped. IO binding keeps inputs and outputs on the device.")
        elif key == "load_config" and not value.lstrip().startswith("{"):
            options[key] = _read_openvino_config(value)
        else:
            options[key] = value
    if old_spelling := _DEVICE_WITH_PRECISION.fullmatch(options.get("device_type", "")):
        options["device_type"] = old_spelling["device"]
        options = {"precision": old_spelling["precision"]} | options
    return options, notes


def _read_openvino_config(path: str) -> str:
    """The provider takes the JSON itself, and not its file."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise UsageError(f"load_config names a JSON file in UTF-8, and {path} cannot be read: {error}") from None


def _existing_library(library: str) -> str:
    if not os.path.isfile(library):
        raise RuntimeFailure(f"The library {library} does not exist.")
    return os.path.abspath(library)


def _custom_ops_library(given: str) -> str:
    """`given` is a path, or the word 'extensions' for the library in the onnxruntime-extensions package."""
    if given != "extensions" or os.path.isfile(given):
        return _existing_library(given)
    for folder in _package_folders("onnxruntime_extensions"):
        if files := sorted(folder.glob(_EXTENSIONS_LIBRARY)):
            return str(files[0])
    raise RuntimeFailure("Those operators are not installed: pip install onnxruntime-extensions")


def _package_folders(package: str) -> list[Path]:
    """Finds a package without importing it, because that might import onnxruntime."""
    spec = find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        return []
    return [Path(folder) for folder in spec.submodule_search_locations]


def _nvidia_libraries(runtime: str | None) -> list[str]:
    """Those that pip installed beside the runtime, or else beside ortperf. The CUDA provider has no path to them."""
    capi_folder = Path(find_library(runtime)).parent  # SITE_PACKAGES/onnxruntime/capi
    runtime_site_folder = capi_folder.parent.parent
    libraries = _first_nvidia_libraries(runtime_site_folder, "nvidia", _NVIDIA_FILE_PATTERNS)
    if not any("cudart" in Path(library).name for library in libraries):  # Two copies of CUDA would clash.
        libraries += _first_nvidia_libraries(runtime_site_folder, "torch", _TORCH_FILE_PATTERNS)
    return libraries


def _first_nvidia_libraries(runtime_site_folder: Path, package: str, patterns: tuple[str, ...]) -> list[str]:
    for site_folder in [runtime_site_folder, *(folder.parent for folder in _package_folders(package))]:
        files = [file for pattern in patterns for file in site_folder.glob(pattern)]
        if libraries := [str(file) for file in files if _NVIDIA_LIBRARY.match(file.name) and ".alt." not in file.name]:
            return sorted(libraries)
    return []
