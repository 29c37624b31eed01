"""Prepares session options for use: checks their names, and finds the libraries that they stand for."""

import json
import os
import re
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from ortperf.errors import RuntimeFailure, UsageError, unknown_name
from ortperf.runtime.libraries import find_library, package_folders
from ortperf.runtime.nvidia_wheels import nvidia_libraries
from ortperf.runtime.providers import PROVIDERS, captures_graph, is_cuda_based, short_name
from ortperf.schema.options import SessionOptions

_SUCCESSOR_OF_REMOVED_PROVIDER = {"ngraph": "openvino", "nuphar": None}
# These providers have a thread pool of their own, which the session's count does not reach.
_THREAD_OPTIONS = {"openvino": "num_of_threads", "dnnl": "num_of_threads", "xnnpack": "intra_op_num_threads"}
_DROPPED_BY_OPENVINO = ("enable_vpu_fast_compile", "enable_npu_fast_compile", "use_compiled_network", "blob_dump_path")
# An old spelling of OpenVINO's device_type, such as GPU.1_FP16.
_DEVICE_WITH_PRECISION = re.compile(r"(?P<device>\w+(?:\.\d+)?)_(?P<precision>FP32|FP16|U8)")
_EXTENSIONS_LIBRARY = "_extensions_pydll*.[sp][oy]*"  # It ends in .so or .pyd.


def resolve_options(options: SessionOptions, runs_here: bool = True) -> tuple[SessionOptions, list[str]]:
    """The options as the runtime layer takes them, and notes for the user.

    If the session runs on a target or a cluster, the machine there must call `with_installed_libraries`.
    """
    options = options if options.is_remote else _with_found_libraries(options)
    has_plugins = bool(options.plugins)
    provider = _checked_provider_name(options.provider, has_plugins)
    provider_options, notes = _resolve_provider_options(provider, options)
    more_providers = {
        _checked_provider_name(name, has_plugins): its_options for name, its_options in options.more_providers.items()
    }
    resolved = replace(
        options,
        provider=provider,
        provider_options=provider_options,
        more_providers=more_providers,
    )
    if captures_graph(resolved) and not resolved.io_binding:
        resolved.io_binding = True
        notes.append("A captured graph works only on bound buffers, so --io-binding is on and copies are not timed.")
    if provider == "xnnpack":  # The runtime's own pool would spin beside XNNPACK's.
        resolved.config = {"session.intra_op.allow_spinning": "0"} | options.config
    return with_installed_libraries(resolved) if runs_here and not options.is_remote else resolved, notes


def _with_found_libraries(options: SessionOptions) -> SessionOptions:
    plugins = {name: _existing_library(library) for name, library in options.plugins.items()}
    return replace(options, plugins=plugins, custom_ops=list(map(_custom_ops_library, options.custom_ops)))


def with_installed_libraries(options: SessionOptions) -> SessionOptions:
    """Adds what this machine has for the provider: its plugin, and NVIDIA's libraries."""
    options = _with_found_libraries(options)
    provider = options.provider
    if not options.plugins and (library := installed_plugin(provider, options.runtime)):
        options = replace(options, plugins={provider: library})
        if provider == "qnn":
            options = _with_qnn_backend(options)
    if provider == "openvino" and options.plugins:
        options = _for_openvino_plugin(options)
    if not is_cuda_based(provider):
        return replace(options, preload=[])
    return replace(options, preload=nvidia_libraries(options.plugins.get(provider) or find_library(options.runtime)))


def _with_qnn_backend(options: SessionOptions) -> SessionOptions:
    """The plugin cannot find its own default, the NPU."""
    if options.provider_options.keys() & {"backend_path", "backend_type"}:
        return options
    backend = str(import_module(PROVIDERS["qnn"].plugin).get_qnn_htp_path())
    return replace(options, provider_options={"backend_path": backend} | options.provider_options)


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
    for folder in package_folders("onnxruntime_extensions"):
        if files := sorted(folder.glob(_EXTENSIONS_LIBRARY)):
            return str(files[0])
    raise RuntimeFailure("Those operators are not installed: pip install onnxruntime-extensions")
