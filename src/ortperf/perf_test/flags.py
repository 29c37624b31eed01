"""The command line of onnxruntime_perf_test. Both of the original's syntaxes are read: getopt's and Abseil's."""

import os
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, NamedTuple, get_type_hints

from msgspec import Struct

from ortperf.errors import UsageError, unknown_name
from ortperf.schema import limits, parsing

DIALECTS = ("current", "classic", "2019")

_HELP_SPELLINGS = ("help", "helpfull", "?")
_LETTERS_WITH_FREE_TEXT = "fFupRCi"  # Their values are names or paths, so -fbatch_size is not a misspelt long flag.

_read_threads = parsing.whole(0, limits.THREADS)
_read_count = parsing.whole(0, 2**63 - 1)  # The original keeps these in 64 bits,
_read_signed_count = parsing.whole(-(2**63), 2**63 - 1)
_read_microseconds = parsing.whole(-1, 2**31 - 1)  # and this in 32.
_read_milliseconds = parsing.whole(0, limits.SECONDS * 1000)
_read_dialect = parsing.choice(*DIALECTS)


class Flag(NamedTuple):
    """How a flag is written, described and read."""

    name: str  # Without dashes.
    metavar: str  # Empty for a switch.
    help: str
    read: parsing.Reader[object] = parsing.text
    repeats: bool = False  # The values are joined with spaces. Otherwise the last one wins.

    @property
    def is_switch(self) -> bool:
        return not self.metavar


def _switch(name: str, description: str) -> Flag:
    return Flag(name, "", description, parsing.switch)


class Arguments(Struct, kw_only=True):
    """The value of each flag, in the order of the help. None means that the flag was not given."""

    mode: Annotated[
        str,
        Flag("m", "duration|times", "Stop by time (the default) or by count.", parsing.choice("duration", "times")),
    ] = "duration"
    runs: Annotated[
        int | None,
        Flag("r", "N", "Runs over all callers; selects 'times'. Default 1000.", parsing.whole(1, limits.RUNS)),
    ] = None
    seconds: Annotated[float | None, Flag("t", "SECONDS", "Selects 'duration'. Default 600.", parsing.seconds)] = None
    callers: Annotated[int, Flag("c", "N", "Concurrent callers of the session.", parsing.whole(1, limits.CALLERS))] = 1

    threads: Annotated[int, Flag("x", "N", "Intra-op threads; 0 leaves it to the runtime.", _read_threads)] = 0
    inter_threads: Annotated[int | None, Flag("y", "N", "Inter-op threads, with -P.", _read_threads)] = None
    parallel: Annotated[bool, _switch("P", "Use the parallel executor.")] = False
    no_arena: Annotated[bool, _switch("A", "No CPU arena.")] = False
    no_memory_pattern: Annotated[bool, _switch("M", "No memory pattern.")] = False

    opt_level: Annotated[int, Flag("o", "0|1|2|3|99", "Graph optimisation level. Default 99.", _read_count)] = 99
    optimised_path: Annotated[str, Flag("u", "PATH", "Save the optimised model.")] = ""
    weights_file: Annotated[str | None, Flag("opt_data", "NAME", "With -u: the file for its weights, beside it.")] = (
        None
    )
    least_weight_bytes: Annotated[
        int | None,
        Flag("opt_weight_min_size", "BYTES", "With --opt_data: the smallest weight to put there.", _read_signed_count),
    ] = None
    save_prepacks: Annotated[bool, _switch("opt_save_prepacks", "With --opt_data: save prepacked weights too.")] = False

    profile_prefix: Annotated[str, Flag("p", "PREFIX", "Write the runtime's profile.")] = ""
    statistics: Annotated[bool, _switch("s", "Print statistics; on when there is no result file.")] = False
    verbose: Annotated[bool, _switch("v", "Print a line for each run, and the runtime's log.")] = False

    generate_inputs: Annotated[bool, _switch("I", "Generate inputs. Free dimensions are 1 unless overridden.")] = False
    seed: Annotated[int, Flag("S", "SEED", "Seed of the generated inputs.", parsing.whole(-1, limits.SEED))] = 0
    dims: Annotated[str, Flag("f", "NAME:N", "Override a free dimension by name. Repeatable.", repeats=True)] = ""
    denotations: Annotated[
        str, Flag("F", "DENOTATION:N", "Override a free dimension by denotation. Repeatable.", repeats=True)
    ] = ""
    shapes: Annotated[
        str, Flag("data_shape", '"in:[1,3][2,3] ..."', "Several shapes in turn, with statistics for each.")
    ] = ""

    provider: Annotated[str | None, Flag("e", "NAME", "Execution provider. Default cpu.")] = None
    provider_options: Annotated[str, Flag("i", '"k|v ..."', "The provider's options.", repeats=True)] = ""
    config: Annotated[str, Flag("C", '"k|v ..."', "Session configuration entries.", repeats=True)] = ""
    flush_denormals: Annotated[bool, _switch("z", "Treat denormals as zero.")] = False

    no_spin: Annotated[bool, _switch("D", "Do not let intra-op threads spin.")] = False
    no_spin_between_runs: Annotated[bool, _switch("Z", "Stop spinning between runs.")] = False
    affinities: Annotated[str | None, Flag("T", "SPEC", "Intra-op thread affinities.")] = None
    spin_duration_us: Annotated[
        int | None, Flag("spin_duration_us", "N", "How long an idle intra-op thread spins.", _read_microseconds)
    ] = None
    spin_backoff_max: Annotated[
        int | None, Flag("spin_backoff_max", "N", "The most that its spinning backs off.", _read_count)
    ] = None

    cuda_conv_search: Annotated[
        int, Flag("d", "0|1|2", "CUDA: exhaustive, heuristic or default convolution search.", _read_count)
    ] = 0
    cuda_copy_stream: Annotated[bool, _switch("q", "CUDA: copy on a separate stream.")] = False
    io_binding: Annotated[bool, _switch("g", "Keep inputs and outputs on the device.")] = False
    arenas_to_shrink: Annotated[
        str, Flag("shrink_arena_between_runs", '"cpu:0;gpu:0"', "Shrink these arenas after each run.")
    ] = ""
    run_config: Annotated[str, Flag("run_config", '"k|v ..."', "Run configuration entries.", repeats=True)] = ""
    cuda_pool: Annotated[
        str | None, Flag("enable_cuda_mempool", '"A;B"', "CUDA's pool: release threshold and bytes to keep.")
    ] = None

    custom_ops: Annotated[str, Flag("R", "LIB", "Custom operator library.")] = ""
    use_extensions: Annotated[bool, _switch("X", "Use the operators of onnxruntime-extensions.")] = False
    from_bytes: Annotated[bool, _switch("l", "Load the model from bytes.")] = False
    create_only: Annotated[bool, _switch("n", "Create the session, print its time and stop.")] = False
    hold_ms: Annotated[
        int, Flag("hold_ms_after_session_creation", "N", "With -n: print SESSION_READY, then wait.", _read_milliseconds)
    ] = 0

    plugin_libraries: Annotated[str, Flag("plugin_ep_libs", '"name|lib ..."', "Register plugin providers.")] = ""
    plugin_providers: Annotated[str, Flag("plugin_eps", '"a;b"', "The plugin providers to use.")] = ""
    plugin_options: Annotated[str, Flag("plugin_ep_options", '"k|v ...;k|v"', "Options for each of them.")] = ""
    list_devices: Annotated[bool, _switch("list_ep_devices", "List the devices and stop. Needs no model.")] = False
    devices: Annotated[str, Flag("select_ep_devices", '"0;1"', "Use these devices.")] = ""
    device_filter: Annotated[str, Flag("filter_ep_devices", '"k|v ..."', "Use the devices with this metadata.")] = ""
    plugin_uses_cpu_memory: Annotated[
        bool, _switch("plugin_ep_force_cpu_allocator", "Keep a plugin's inputs and outputs in CPU memory.")
    ] = False

    compile: Annotated[bool, _switch("compile_ep_context", "Compile to a context model, then run that.")] = False
    compile_to: Annotated[str, Flag("compile_model_path", "PATH", "The context model. Default model_ctx.onnx.")] = (
        "model_ctx.onnx"
    )
    compile_embed: Annotated[bool, _switch("compile_binary_embed", "Keep the compiled binary inside it.")] = False
    compile_only: Annotated[bool, _switch("compile_only", "Compile and stop.")] = False

    telemetry: Annotated[bool, _switch("enable_telemetry", "Leave the runtime's telemetry on.")] = False
    back_end: Annotated[str, Flag("b", "ort", "The back end.")] = "ort"
    help: Annotated[bool, _switch("h", "Print this help.")] = False
    version: Annotated[bool, _switch("version", "Print the version.")] = False

    # The original tool does not have these.
    dialect: Annotated[
        str, Flag("dialect", "|".join(DIALECTS), "ortperf: the wording of the output.", _read_dialect)
    ] = "current"
    json_path: Annotated[str, Flag("json", "FILE", "ortperf: save the full result.")] = ""
    runtime: Annotated[
        str | None, Flag("runtime", "SPEC", "ortperf: a library file, an environment or a requirement.")
    ] = None
    timeout: Annotated[
        float | None, Flag("timeout", "SECONDS", "ortperf: give up on one inference after this long.", parsing.seconds)
    ] = None


_FLAG_BY_FIELD: dict[str, Flag] = {
    field: annotation.__metadata__[0] for field, annotation in get_type_hints(Arguments, include_extras=True).items()
}
FLAGS = {flag.name: flag for flag in _FLAG_BY_FIELD.values()}


def dashed(name: str) -> str:
    """A flag's name as it is typed: -r, or --json."""
    return f"-{name}" if len(name) == 1 else f"--{name}"


def _looks_like_long_flag(name: str) -> bool:
    """Long flags may have one dash, so -data_shapes is a misspelling and not the letters d, a, t and so on."""
    return "_" in name and name.replace("_", "").isalpha() and name[0] not in _LETTERS_WITH_FREE_TEXT


def _letter_flags(word: str) -> Iterator[tuple[Flag, str | None]]:
    """Reads getopt's syntax, such as -Isr10. The first flag that takes a value gets the rest of the word."""
    letters = word.removeprefix("-")
    for position, letter in enumerate(letters):
        if letter not in FLAGS:
            raise UsageError(f"There is no option -{letter} (in '{word}'). -h lists the options.")
        flag = FLAGS[letter]
        if not flag.is_switch:
            value = letters[position + 1 :].removeprefix("=")
            yield flag, value or None
            return
        yield flag, None


def _flags_in(word: str) -> Iterator[tuple[Flag, str | None]]:
    """The flags in one word, each with the value that the word itself gives it, or None."""
    name, equals_sign, value = word.removeprefix("-").removeprefix("-").partition("=")
    if name == "telemetry_smoke_sessions":
        raise UsageError("--telemetry_smoke_sessions is Microsoft's own test of telemetry, and is not supported.")
    if name in _HELP_SPELLINGS:
        name = "h"
    negated = FLAGS.get(name.removeprefix("no"))  # In Abseil's syntax, --nos turns -s off.
    if name in FLAGS:
        yield FLAGS[name], value if equals_sign else None
    elif negated and negated.is_switch and not equals_sign:
        yield negated, "false"
    elif word.startswith("--") or _looks_like_long_flag(name):
        raise unknown_name("option", f"--{name}", map(dashed, FLAGS))
    else:
        yield from _letter_flags(word)


def _take_value(flag: Flag, later_words: Iterator[str]) -> str:
    """The value of a flag whose own word gives none."""
    if flag.is_switch:
        return "true"
    value = next(later_words, None)
    if value is None:
        raise UsageError(f"{dashed(flag.name)} needs a value: {flag.metavar}.")
    return value


def _read_value(source: str, read: parsing.Reader[object], text: str) -> object:
    """`source` is the flag or the variable that gave the text."""
    try:
        return read(text)
    except ValueError as error:
        raise UsageError(f"{source}: {error}.") from None


def _let_last_stop_flag_win(arguments: Arguments, names_in_order: list[str]) -> None:
    """In the classic tool, each of -r, -t and -m sets the mode."""
    modes = {"r": "times", "t": "duration", "m": arguments.mode}
    for name in names_in_order:
        arguments.mode = modes.get(name, arguments.mode)
    if arguments.mode == "times":
        arguments.seconds = None
    else:
        arguments.runs = None


def parse(words: Sequence[str]) -> tuple[Arguments, list[str]]:
    """Returns the values of the flags, and the paths."""
    values: dict[Flag, Any] = {}
    names_in_order = []
    paths: list[str] = []
    remaining_words = iter(words)
    for word in remaining_words:
        if word == "--":
            paths += remaining_words
        elif word == "-" or not word.startswith("-"):
            paths.append(word)
        else:
            for flag, text in _flags_in(word):
                if text is None:
                    text = _take_value(flag, remaining_words)
                if flag.repeats and flag in values:
                    text = f"{values[flag]} {text}"
                values[flag] = _read_value(dashed(flag.name), flag.read, text)
                names_in_order.append(flag.name)
    fields = {field: values[flag] for field, flag in _FLAG_BY_FIELD.items() if flag in values}
    if "dialect" not in fields and (dialect := os.environ.get("ORTPERF_DIALECT")):
        fields["dialect"] = _read_value("ORTPERF_DIALECT", _read_dialect, dialect)
    arguments = Arguments(**fields)
    if arguments.dialect == "classic":
        _let_last_stop_flag_win(arguments, names_in_order)
    return arguments, paths
