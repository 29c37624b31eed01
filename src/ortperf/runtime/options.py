"""Prepares session options for use: checks their names, and finds the libraries that they stand for."""

import os
import re
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from ortperf.errors import RuntimeFailure, UsageError, unknown_name
from ortperf.runtime.libraries import find_library
from ortperf.runtime.providers import PROVIDERS, device_memory_name, short_name
from ortperf.schema.options import SessionOptions
from ortperf.system import LIBRARY_SUFFIX

_SUCCESSOR_OF_REMOVED_PROVIDER = {"ngraph": "openvino", "nuphar": None}
_DROPPED_BY_OPENVINO = ("enable_vpu_fast_compile", "enable_npu_fast_compile", "use_compiled_network", "blob_dump_path")
# An old spelling of OpenVINO's device_type, such as GPU.1_FP16.
_DEVICE_WITH_PRECISION = re.compile(r"(?P<device>\w+(?:\.\d+)?)_(?P<precision>FP32|FP16|U8)")
_EXTENSIONS_LIBRARY = "_extensions_pydll*.[sp][oy]*"  # It ends in .so or .pyd.
_NVIDIA_FILE_PATTERNS = ("nvidia/*/lib/*.so.*", "nvidia/*/bin/**/*.dll", "tensorrt_libs/*")
# The libraries that the CUDA and TensorRT providers need, without TensorRT's builder resources and cufftw.
_NVIDIA_LIBRARY = re.compile(
    r"(lib)?(cudart|cublas|cufft|curand|cudnn|nvrtc|nvJitLink|nvinfer|nvonnxparser)(?!_builder|w)"
)


def resolve_options(options: SessionOptions) -> tuple[SessionOptions, list[str]]:
    """The options as the runtime layer takes them, and notes for the user."""
    plugins = {name: _existing_library(library) for name, library in options.plugins.items()}
    provider = _checked_provider_name(options.provider, has_plugins=bool(plugins))
    if not plugins and (library := installed_plugin(provider)):
        plugins = {provider: library}
    provider_options, notes = _resolve_provider_options(provider, options)
    more_providers = {
        _checked_provider_name(name, has_plugins=bool(plugins)): its_options
        for name, its_options in options.more_providers.items()
    }
    uses_cuda = device_memory_name(provider) == "Cuda"
    resolved = replace(
        options,
        provider=provider,
        provider_options=provider_options,
        more_providers=more_providers,
        plugins=plugins,
        custom_ops=[_custom_ops_library(library) for library in options.custom_ops],
        preload=_nvidia_libraries(options.runtime) if uses_cuda else [],
    )
    return resolved, notes


def installed_plugin(name: str) -> str | None:
    """The library of a provider whose plugin package is installed."""
    if name not in PROVIDERS or not PROVIDERS[name].plugin:
        return None
    return _file_in_package(PROVIDERS[name].plugin, f"*onnxruntime_providers_*{LIBRARY_SUFFIX}")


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
    if provider == "openvino":
        return _update_openvino_options(options.provider_options)
    if provider == "xnnpack" and options.threads:
        # XNNPACK has a thread pool of its own.
        return {"intra_op_num_threads": str(options.threads)} | options.provider_options, []
    return options.provider_options, []


def _update_openvino_options(given: dict[str, str]) -> tuple[dict[str, str], list[str]]:
    """Translates the spellings of older OpenVINO providers. Also returns a note for each option that is skipped."""
    options = {}
    notes = []
    for key, value in given.items():
        if key in _DROPPED_BY_OPENVINO:
            notes.append(f"OpenVINO no longer has the option {key}, so it is skipped.")
        else:
            options[key] = value
    if old_spelling := _DEVICE_WITH_PRECISION.fullmatch(options.get("device_type", "")):
        options["device_type"] = old_spelling["device"]
        options = {"precision": old_spelling["precision"]} | options
    return options, notes


def _existing_library(library: str) -> str:
    if not os.path.isfile(library):
        raise RuntimeFailure(f"The library {library} does not exist.")
    return os.path.abspath(library)


def _custom_ops_library(given: str) -> str:
    """`given` is a path, or the word 'extensions' for the library in the onnxruntime-extensions package."""
    if given != "extensions" or os.path.isfile(given):
        return _existing_library(given)
    library = _file_in_package("onnxruntime_extensions", _EXTENSIONS_LIBRARY)
    if library is None:
        raise RuntimeFailure("Those operators are not installed: pip install onnxruntime-extensions")
    return library


def _package_folders(package: str) -> list[Path]:
    """Finds a package without importing it, because that might import onnxruntime."""
    spec = find_spec(package)
    if spec is None or spec.submodule_search_locations is None:
        return []
    return [Path(folder) for folder in spec.submodule_search_locations]


def _file_in_package(package: str, pattern: str) -> str | None:
    for folder in _package_folders(package):
        if files := sorted(folder.glob(pattern)):
            return str(files[0])
    return None


def _nvidia_libraries(runtime: str | None) -> list[str]:
    """Those that pip installed beside the runtime, or else beside ortperf. The CUDA provider has no path to them."""
    capi_folder = Path(find_library(runtime)).parent  # SITE_PACKAGES/onnxruntime/capi
    site_folders = [capi_folder.parent.parent]
    site_folders += [folder.parent for folder in _package_folders("nvidia")]
    for site_folder in site_folders:
        if libraries := _nvidia_libraries_in(site_folder):
            return libraries
    return []


def _nvidia_libraries_in(site_folder: Path) -> list[str]:
    libraries = []
    for pattern in _NVIDIA_FILE_PATTERNS:
        for file in site_folder.glob(pattern):
            if _NVIDIA_LIBRARY.match(file.name) and ".alt." not in file.name:
                libraries.append(str(file))
    return sorted(libraries)
