"""Turns the flags of onnxruntime_perf_test into ortperf's own options."""

import os
import re

from ortperf.errors import UsageError
from ortperf.perf_test.flags import Arguments
from ortperf.planning.options import Options
from ortperf.report.text import print_message
from ortperf.runtime.providers import short_name
from ortperf.schema import limits, parsing
from ortperf.schema.options import Compilation, InputOptions, OptLevel, SessionOptions, Stopping, Traffic

# The defaults and the numbering are the original tool's.
_DEFAULT_RUNS = 1000
_DEFAULT_SECONDS = 600.0
_OPT_LEVELS: dict[int, OptLevel] = {0: "none", 1: "basic", 2: "extended", 3: "layout", 99: "all"}
_CUDA_CONV_SEARCHES = ("EXHAUSTIVE", "HEURISTIC", "DEFAULT")
_LAST_CONV_SEARCH = len(_CUDA_CONV_SEARCHES) - 1

_NUMBERS = r"\s*[0-9]{1,19}(\s*;\s*[0-9]{1,19})*;?\s*"  # Such as '0;1'.
_NAMED_SIZES = r"\s*(\S+:[0-9]{1,13}(\s+|$))*"  # Such as 'batch:4 length:128'.
_NAMED_SHAPES = r"\s*([^\s\[\]]+):((?:\s*\[[^\[\]]*\])+)"  # One input's, such as 'x:[1,3][2,3]'.


def _read_entries(text: str, flag: str, allow_bare_keys: bool = False) -> dict[str, str]:
    """Reads 'key|value key|value'. A bare key, where it is allowed, has the value 1."""
    entries = {}
    for word in text.split():
        key, bar, value = word.partition("|")
        if allow_bare_keys and not bar:
            value = "1"
        if not key or not value:
            raise UsageError(f"{flag}: '{word}' is not of the form key|value.")
        entries[key] = value
    return entries


def _read_device_filter(text: str) -> dict[str, str]:
    """A key may come several times."""
    entries: dict[str, str] = {}
    for word in text.split():
        for key, value in _read_entries(word, "--filter_ep_devices").items():
            entries[key] = f"{entries.get(key, '')} {value}".strip()
    return entries


def _read_numbers(text: str, flag: str) -> list[int]:
    if text and not re.fullmatch(_NUMBERS, text):
        raise UsageError(f"{flag}: '{text}' is not whole numbers separated by ';'.")
    return [int(number) for number in re.findall(r"[0-9]+", text)]


def _read_sizes(text: str, flag: str) -> dict[str, int]:
    if not re.fullmatch(_NAMED_SIZES, text):
        raise UsageError(f"{flag}: '{text}' is not of the form NAME:N.")
    sizes = {}
    for word in text.split():
        name, _, size = word.rpartition(":")
        sizes[name] = int(size)
    if not all(0 < size <= limits.DIMENSION for size in sizes.values()):
        raise UsageError(f"{flag}: a size must be above 0 and at most {limits.DIMENSION:,}.")
    return sizes


def _read_shapes_by_input(text: str) -> dict[str, list[list[int]]]:
    unread_text = re.sub(_NAMED_SHAPES, "", text)
    if unread_text.strip():
        raise ValueError("write it as name:[1,3,8,8][1,3,16,16]")
    shapes_by_input = {}
    for name, shapes in re.findall(_NAMED_SHAPES, text):
        shapes_by_input[name] = [parsing.shape(shape) for shape in re.findall(r"\[.*?\]", shapes)]
    if len({len(shapes) for shapes in shapes_by_input.values()}) > 1:
        raise ValueError("every input needs the same number of shapes")
    return shapes_by_input


def _read_shape_sets(text: str) -> list[dict[str, list[int]]]:
    """The first set has each input's first shape, the second set has each one's second, and so on."""
    try:
        shapes_by_input = _read_shapes_by_input(text)
    except ValueError as error:
        raise UsageError(f"--data_shape: {error}.") from None
    shape_sets = zip(*shapes_by_input.values(), strict=True)
    return [dict(zip(shapes_by_input, shapes, strict=True)) for shapes in shape_sets]


def _cuda_options(arguments: Arguments) -> dict[str, str]:
    options = {
        "cudnn_conv_algo_search": _CUDA_CONV_SEARCHES[min(arguments.cuda_conv_search, _LAST_CONV_SEARCH)],
        "do_copy_in_default_stream": "0" if arguments.cuda_copy_stream else "1",
    }
    if arguments.cuda_pool is not None:
        sizes = _read_numbers(arguments.cuda_pool, "--enable_cuda_mempool")
        if len(sizes) != 2:
            raise UsageError("--enable_cuda_mempool takes two numbers: the release threshold, then the bytes to keep.")
        release_threshold, bytes_to_keep = sizes
        options["arena.use_cuda_mempool"] = "1"
        options["arena.cuda_mempool_release_threshold"] = str(release_threshold)
        options["arena.cuda_mempool_bytes_to_keep_on_shrink"] = str(bytes_to_keep)
    return options


def _warn_of_cuda_flags(arguments: Arguments) -> None:
    values = {
        "-d": arguments.cuda_conv_search,
        "-q": arguments.cuda_copy_stream,
        "--enable_cuda_mempool": arguments.cuda_pool,
    }
    for flag, value in values.items():
        if value:
            print_message(f"{flag} is for -e cuda, and has no effect here.", "warning")


def _provider_options(arguments: Arguments, provider: str) -> dict[str, str]:
    """The options of the provider that -e names: those that other flags imply, and then those of -i."""
    implied = {}
    if arguments.cuda_conv_search > _LAST_CONV_SEARCH:
        print_message(f"-d {arguments.cuda_conv_search} is not 0, 1 or 2, so it counts as 2.", "warning")
    if provider == "cuda":
        implied = _cuda_options(arguments)
    elif provider != "tensorrt":
        _warn_of_cuda_flags(arguments)
    if provider == "armnn" and arguments.no_arena:
        implied["use_arena"] = "0"
    given = _read_entries(arguments.provider_options, "-i", allow_bare_keys=provider == "nnapi")
    if provider == "cpu" and given:
        print_message("The CPU provider takes no options, so -i has no effect.", "warning")
        return {}
    return implied | given


def _plugin_providers(arguments: Arguments, selects_devices: bool) -> dict[str, dict[str, str]]:
    """The plugin providers to use, each with its options."""
    names = [name.strip() for name in arguments.plugin_providers.split(";") if name.strip()]
    groups = [_read_entries(group, "--plugin_ep_options") for group in arguments.plugin_options.split(";")]
    spare_groups = groups[max(1, len(names)) :]
    if any(spare_groups):
        raise UsageError("--plugin_ep_options has more groups than --plugin_eps has providers.")
    if not names and selects_devices and arguments.provider is None:
        return {"cpu": groups[0]}  # This name only holds the place: the devices say which provider it is.
    return {name: groups[index] if index < len(groups) else {} for index, name in enumerate(names)}


def _set_providers(session: SessionOptions, arguments: Arguments) -> None:
    """Plugin providers come first, and then the provider that -e names."""
    session.plugins = _read_entries(arguments.plugin_libraries, "--plugin_ep_libs")
    session.devices = _read_numbers(arguments.devices, "--select_ep_devices")
    session.device_filter = _read_device_filter(arguments.device_filter)
    providers = _plugin_providers(arguments, selects_devices=bool(session.devices or session.device_filter))
    uses_plugin = bool(providers)
    if arguments.provider is not None:
        name = short_name(arguments.provider)
        providers[name] = _provider_options(arguments, name)
        if name == "tensorrt":  # CUDA runs the nodes that it leaves.
            providers["cuda"] = _cuda_options(arguments)
    if not providers:
        if session.plugins and not arguments.list_devices:
            raise UsageError("--plugin_ep_libs only registers: choose with --plugin_eps or --select_ep_devices.")
        providers["cpu"] = _provider_options(arguments, "cpu")
    session.provider = next(iter(providers))
    session.provider_options = providers.pop(session.provider)
    session.more_providers = providers
    session.io_binding = arguments.io_binding or (uses_plugin and not arguments.plugin_uses_cpu_memory)


def _session_config(arguments: Arguments) -> dict[str, str]:
    """The configuration entries that other flags stand for, and those of -C, which give way to them."""
    # The original reads it into an unsigned number, so -1 is the largest.
    least_weight_bytes = arguments.least_weight_bytes and arguments.least_weight_bytes % 2**64
    implied = {
        "session.set_denormal_as_zero": 1 if arguments.flush_denormals else None,
        "session.force_spinning_stop": 1 if arguments.no_spin_between_runs else None,
        "session.intra_op_thread_affinities": arguments.affinities,
        "session.intra_op.spin_duration_us": None if arguments.no_spin else arguments.spin_duration_us,
        "session.intra_op.spin_backoff_max": None if arguments.no_spin else arguments.spin_backoff_max,
        "session.optimized_model_external_initializers_file_name": arguments.weights_file,
        "session.optimized_model_external_initializers_min_size_in_bytes": least_weight_bytes,
        "session.save_external_prepacked_constant_initializers": 1 if arguments.save_prepacks else None,
        "session.intra_op.allow_spinning": 0 if arguments.no_spin else None,
    }
    config = {key: str(value) for key, value in implied.items() if value is not None}
    for key, value in _read_entries(arguments.config, "-C").items():
        if key in config:
            print_message(f"-C {key}|{value} is ignored, since that entry's own flag sets {config[key]}.", "warning")
        else:
            config[key] = value
    return config


def _run_config(arguments: Arguments) -> dict[str, str]:
    config = _read_entries(arguments.run_config, "--run_config")
    arenas = [arena for arena in arguments.arenas_to_shrink.split(";") if arena]
    if arguments.no_arena and any(arena.startswith("cpu") for arena in arenas):
        print_message("-A leaves no CPU arena to shrink.", "warning")
        arenas = [arena for arena in arenas if not arena.startswith("cpu")]
    if arenas:
        config["memory.enable_memory_arena_shrinkage"] = ";".join(arenas)
    return config


def _opt_level_name(level: int) -> OptLevel:
    """Any level above the highest means the highest."""
    level = min(level, max(_OPT_LEVELS))
    if level not in _OPT_LEVELS:
        raise UsageError(f"-o: {level} is not 0, 1, 2, 3 or 99.")
    return _OPT_LEVELS[level]


def _check_back_end(back_end: str) -> None:
    if back_end == "tf":
        raise UsageError("-b: the only back end is ort. TensorFlow was removed from the original tool.")
    if back_end != "ort":
        raise UsageError("-b: the only back end is ort.")


def _session_options(arguments: Arguments) -> SessionOptions:
    custom_ops = [arguments.custom_ops, "extensions" if arguments.use_extensions else ""]
    session = SessionOptions(
        caches_engine=False,
        threads=arguments.threads,
        inter_threads=arguments.inter_threads if arguments.parallel else None,
        parallel=arguments.parallel,
        opt_level=_opt_level_name(arguments.opt_level),
        no_arena=arguments.no_arena,
        no_memory_pattern=arguments.no_memory_pattern,
        flush_denormals=arguments.flush_denormals,
        custom_ops=[library for library in custom_ops if library],
        runtime=arguments.runtime,
        fixed_dims=_read_sizes(arguments.dims, "-f"),
        fixed_denotations=_read_sizes(arguments.denotations, "-F"),
        config=_session_config(arguments),
        from_bytes=arguments.from_bytes,
        run_config=_run_config(arguments),
        telemetry=arguments.telemetry,
        verbose_log=arguments.verbose,
    )
    if arguments.optimised_path:
        session.optimised_path = os.path.abspath(arguments.optimised_path)
    if arguments.profile_prefix:
        # Not abspath, which would drop the slash that ends a prefix such as 'traces/'.
        session.profile_prefix = os.path.join(os.getcwd(), arguments.profile_prefix)
    _set_providers(session, arguments)
    return session


def _stopping(arguments: Arguments, shape_set_count: int) -> Stopping:
    """-t wins over -r, and both win over -m."""
    stops_by_count = arguments.seconds is None and (arguments.runs is not None or arguments.mode == "times")
    return Stopping(
        runs=(arguments.runs or _DEFAULT_RUNS) if stops_by_count else None,
        duration=None if stops_by_count else (arguments.seconds or _DEFAULT_SECONDS),
        timeout=arguments.timeout,
        rounds=1,
        in_order=True,
        warmup_runs=max(0, shape_set_count - 1),  # With the first run, that is one untimed run for every shape.
    )


def options_from(arguments: Arguments) -> Options:
    _check_back_end(arguments.back_end)
    session = _session_options(arguments)
    shape_sets = _read_shape_sets(arguments.shapes)
    compiles = arguments.compile or arguments.compile_only
    return Options(
        inputs=InputOptions(
            dims=session.fixed_dims | session.fixed_denotations,
            seed=max(0, arguments.seed),
            generate=arguments.generate_inputs,
            free_size=1,
            shape_sets=shape_sets,
            skip_bad_outputs=True,
        ),
        session=session,
        traffic=Traffic(callers=arguments.callers),
        stopping=_stopping(arguments, len(shape_sets)),
        compilation=Compilation(
            compile_to=arguments.compile_to if compiles else None,
            compile_embed=arguments.compile_embed,
        ),
    )
