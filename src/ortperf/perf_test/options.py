"""Turns the flags of onnxruntime_perf_test into ortperf's own options."""

import os
import re
from typing import Any

from ortperf.errors import UsageError
from ortperf.perf_test.flags import dashed
from ortperf.report.document import complain
from ortperf.runtime.providers import short_name
from ortperf.schema import limits, parsing
from ortperf.schema.options import Compilation, InputOptions, SessionOptions, Stopping, Traffic
from ortperf.studies.options import Options

Given = dict[str, Any]

_OPT_LEVELS = {0: "none", 1: "basic", 2: "extended", 3: "layout", 99: "all"}
_CONFIG_KEYS = {
    "Z": "session.force_spinning_stop",
    "T": "session.intra_op_thread_affinities",
    "spin_duration_us": "session.intra_op.spin_duration_us",
    "spin_backoff_max": "session.intra_op.spin_backoff_max",
    "opt_data": "session.optimized_model_external_initializers_file_name",
    "opt_weight_min_size": "session.optimized_model_external_initializers_min_size_in_bytes",
    "opt_save_prepacks": "session.save_external_prepacked_constant_initializers",
}


def _entries(text: str, flag: str, bare_words: bool = False) -> dict[str, str]:
    entries = {}
    for word in text.split():
        key, bar, value = word.partition("|")
        if not (bare_words and not bar) and not (key and value):
            raise UsageError(f"{dashed(flag)}: '{word}' is not of the form key|value.")
        entries[key] = value or "1"
    return entries


def _numbers(text: str, flag: str) -> list[int]:
    if not re.fullmatch(r"\s*[0-9]{1,19}(\s*;\s*[0-9]{1,19})*;?\s*|", text):
        raise UsageError(f"{dashed(flag)}: '{text}' is not whole numbers separated by ';'.")
    return [int(number) for number in re.findall(r"[0-9]+", text)]


def overrides(given: Given, flag: str) -> dict[str, int]:
    text = given.get(flag, "")
    if not re.fullmatch(r"\s*(\S+:[0-9]{1,13}(\s+|$))*", text):
        raise UsageError(f"-{flag}: '{text}' is not of the form NAME:N.")
    sizes = {name: int(size) for name, _, size in (word.rpartition(":") for word in text.split())}
    if not all(0 < size <= limits.DIMENSION for size in sizes.values()):
        raise UsageError(f"-{flag}: a size must be above 0 and at most {limits.DIMENSION:,}.")
    return sizes


def _shape_sets(text: str) -> list[dict[str, list[int]]]:
    entry = r"\s*([^\s\[\]]+):((?:\s*\[[^\[\]]*\])+)"
    try:
        if re.sub(entry, "", text).strip():
            raise ValueError("write it as name:[1,3,8,8][1,3,16,16]")
        shapes = {
            name: [parsing.shape(each) for each in re.findall(r"\[.*?\]", lists)]
            for name, lists in re.findall(entry, text)
        }
        if len({len(each) for each in shapes.values()}) > 1:
            raise ValueError("every input needs the same number of shapes")
    except ValueError as error:
        raise UsageError(f"--data_shape: {error}.") from None
    return [dict(zip(shapes, group, strict=True)) for group in zip(*shapes.values(), strict=True)]


def _provider_options(given: Given, provider: str) -> dict[str, str]:
    options = {}
    if provider == "cuda":
        options["cudnn_conv_algo_search"] = ("EXHAUSTIVE", "HEURISTIC", "DEFAULT")[given.get("d", 0)]
        options["do_copy_in_default_stream"] = "0" if given.get("q") else "1"
        if "enable_cuda_mempool" in given:
            sizes = _numbers(given["enable_cuda_mempool"], "enable_cuda_mempool")
            if len(sizes) != 2:
                raise UsageError(
                    "--enable_cuda_mempool takes two numbers: the release threshold, then the bytes to keep."
                )
            options["arena.use_cuda_mempool"] = "1"
            options["arena.cuda_mempool_release_threshold"] = str(sizes[0])
            options["arena.cuda_mempool_bytes_to_keep_on_shrink"] = str(sizes[1])
    else:
        for flag in ("d", "q", "enable_cuda_mempool"):
            if given.get(flag):
                complain(f"{dashed(flag)} is for -e cuda, and has no effect here.", "warning")
    if provider == "armnn" and given.get("A"):
        options["use_arena"] = "0"
    asked = _entries(given.get("i", ""), "i", bare_words=provider == "nnapi")
    if provider == "cpu" and asked:
        complain("The CPU provider takes no options, so -i has no effect.", "warning")
        return {}
    return options | asked


def _choose_providers(given: Given, session: SessionOptions) -> None:
    session.plugins = _entries(given.get("plugin_ep_libs", ""), "plugin_ep_libs")
    session.devices = _numbers(given.get("select_ep_devices", ""), "select_ep_devices")
    session.device_filter = _entries(given.get("filter_ep_devices", ""), "filter_ep_devices")
    names = [name.strip() for name in given.get("plugin_eps", "").split(";") if name.strip()]
    groups = [_entries(group, "plugin_ep_options") for group in given.get("plugin_ep_options", "").split(";")]
    if any(groups[max(1, len(names)) :]):
        raise UsageError("--plugin_ep_options has more groups than --plugin_eps has providers.")
    wanted = {name: groups[index] if index < len(groups) else {} for index, name in enumerate(names)}
    if not wanted and (session.devices or session.device_filter) and "e" not in given:
        wanted = {"cpu": groups[0]}  # The devices say which provider.
    uses_plugin = bool(wanted)
    if not wanted and session.plugins and "e" not in given and not given.get("list_ep_devices"):
        raise UsageError("--plugin_ep_libs only registers: choose with --plugin_eps or --select_ep_devices.")
    if "e" in given or not wanted:
        provider = short_name(given.get("e", "cpu"))
        wanted |= {provider: _provider_options(given, provider)}
    (session.provider, session.provider_options), *others = wanted.items()
    session.more_providers = dict(others)
    session.io_binding = bool(given.get("g") or (uses_plugin and not given.get("plugin_ep_force_cpu_allocator")))


def _session(given: Given) -> SessionOptions:
    level = min(given.get("o", 99), 99)
    if level not in _OPT_LEVELS:
        raise UsageError(f"-o: {level} is not 0, 1, 2, 3 or 99.")
    if given.get("b", "ort") != "ort":
        gone = " TensorFlow was removed from the original tool." if given["b"] == "tf" else ""
        raise UsageError(f"-b: the only back end is ort.{gone}")
    session = SessionOptions(
        threads=given.get("x", 0),
        inter_threads=given.get("y") if given.get("P") else None,
        parallel=given.get("P", False),
        opt_level=_OPT_LEVELS[level],
        no_arena=given.get("A", False),
        no_memory_pattern=given.get("M", False),
        flush_denormals=given.get("z", False),
        config={
            key: parsing.text(given[flag]) for flag, key in _CONFIG_KEYS.items() if given.get(flag, False) is not False
        },
        custom_ops=[*filter(None, [given.get("R")]), *(["extensions"] if given.get("X") else [])],
        runtime=given.get("runtime"),
        fixed_dims=overrides(given, "f"),
        fixed_denotations=overrides(given, "F"),
        optimised_path=os.path.abspath(given["u"]) if given.get("u") else None,
        profile_prefix=os.path.join(os.getcwd(), given["p"]) if given.get("p") else None,
        from_bytes=given.get("l", False),
        telemetry=given.get("enable_telemetry", False),
    )
    session.config |= {"session.intra_op.allow_spinning": "0"} if given.get("D") else {}
    session.config |= _entries(given.get("C", ""), "C")
    if given.get("shrink_arena_between_runs"):
        session.run_config = {"memory.enable_memory_arena_shrinkage": given["shrink_arena_between_runs"]}
    _choose_providers(given, session)
    return session


def options_from(given: Given) -> Options:
    session, shape_sets = _session(given), _shape_sets(given.get("data_shape", ""))
    by_count = "t" not in given and ("r" in given or given.get("m") == "times")
    compiling = given.get("compile_ep_context") or given.get("compile_only")
    return Options(
        InputOptions(
            dims=session.fixed_dims | session.fixed_denotations,
            seed=max(0, given.get("S", 0)),
            generate=given.get("I", False),
            free_size=1,
            shape_sets=shape_sets,
        ),
        session,
        Traffic(callers=given.get("c", 1)),
        Stopping(
            runs=given.get("r", 1000) if by_count else None,
            duration=None if by_count else given.get("t", 600.0),
            timeout=given.get("timeout"),
            rounds=1,
            in_order=True,
            warmup_runs=max(0, len(shape_sets) - 1),  # So that every shape has had an untimed run.
        ),
        compilation=Compilation(
            compile_to=given.get("compile_model_path", "model_ctx.onnx") if compiling else None,
            compile_embed=given.get("compile_binary_embed", False),
        ),
    )
