"""The command line of onnxruntime_perf_test, in both of its generations: getopt's and Abseil's."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ortperf.errors import UsageError, unknown_name
from ortperf.schema import limits
from ortperf.schema import parsing as read


class Flag(NamedTuple):
    metavar: str  # Empty for a switch.
    help: str
    reader: read.Reader[Any] = read.text


def _switch(text: str) -> Flag:
    return Flag("", text, read.switch)


_threads, _count = read.whole(0, limits.THREADS), read.whole(0, 2**63 - 1)
FLAGS = {
    "m": Flag("duration|times", "Stop by time (the default) or by count.", read.choice("duration", "times")),
    "r": Flag("N", "Runs over all callers; selects 'times'. Default 1000.", read.whole(1, limits.RUNS)),
    "t": Flag("SECONDS", "Selects 'duration'. Default 600.", read.seconds),
    "c": Flag("N", "Concurrent callers of the session.", read.whole(1, limits.CALLERS)),
    "x": Flag("N", "Intra-op threads; 0 leaves it to the runtime.", _threads),
    "y": Flag("N", "Inter-op threads, with -P.", _threads),
    "P": _switch("Use the parallel executor."),
    "A": _switch("No CPU arena."),
    "M": _switch("No memory pattern."),
    "o": Flag("0|1|2|3|99", "Graph optimisation level. Default 99.", _count),
    "u": Flag("PATH", "Save the optimised model."),
    "opt_data": Flag("NAME", "With -u: the file for its weights, beside it."),
    "opt_weight_min_size": Flag("BYTES", "With --opt_data: the smallest weight to put there.", _count),
    "opt_save_prepacks": _switch("With --opt_data: save prepacked weights too."),
    "p": Flag("PREFIX", "Write the runtime's profile."),
    "s": _switch("Print statistics; on when there is no result file."),
    "v": _switch("Print a line for each run."),
    "I": _switch("Generate inputs. Free dimensions are 1 unless overridden."),
    "S": Flag("SEED", "Seed of the generated inputs.", read.whole(-1, limits.SEED)),
    "f": Flag("NAME:N", "Override a free dimension by name. Repeatable."),
    "F": Flag("DENOTATION:N", "Override a free dimension by denotation. Repeatable."),
    "data_shape": Flag('"in:[1,3][2,3] ..."', "Several shapes in turn, with statistics for each."),
    "e": Flag("NAME", "Execution provider. Default cpu."),
    "i": Flag('"k|v ..."', "The provider's options."),
    "C": Flag('"k|v ..."', "Session configuration entries."),
    "z": _switch("Treat denormals as zero."),
    "D": _switch("Do not let intra-op threads spin."),
    "Z": _switch("Stop spinning between runs."),
    "T": Flag("SPEC", "Intra-op thread affinities."),
    "spin_duration_us": Flag("N", "How long an idle intra-op thread spins.", read.whole(-1, 2**31 - 1)),
    "spin_backoff_max": Flag("N", "The most that its spinning backs off.", _count),
    "d": Flag("0|1|2", "CUDA: exhaustive, heuristic or default convolution search.", read.whole(0, 2)),
    "q": _switch("CUDA: copy on a separate stream."),
    "g": _switch("Keep inputs and outputs on the device."),
    "shrink_arena_between_runs": Flag('"cpu:0;gpu:0"', "Shrink these arenas after each run."),
    "enable_cuda_mempool": Flag('"A;B"', "CUDA's pool: release threshold and bytes to keep."),
    "R": Flag("LIB", "Custom operator library."),
    "X": _switch("Use the operators of onnxruntime-extensions."),
    "l": _switch("Load the model from bytes."),
    "n": _switch("Create the session, print its time and stop."),
    "hold_ms_after_session_creation": Flag(
        "N", "With -n: print SESSION_READY, then wait.", read.whole(0, limits.SECONDS * 1000)
    ),
    "plugin_ep_libs": Flag('"name|lib ..."', "Register plugin providers."),
    "plugin_eps": Flag('"a;b"', "The plugin providers to use."),
    "plugin_ep_options": Flag('"k|v ...;k|v"', "Options for each of them."),
    "list_ep_devices": _switch("List the devices and stop. Needs no model."),
    "select_ep_devices": Flag('"0;1"', "Use these devices."),
    "filter_ep_devices": Flag('"k|v ..."', "Use the devices with this metadata."),
    "plugin_ep_force_cpu_allocator": _switch("Keep a plugin's inputs and outputs in CPU memory."),
    "compile_ep_context": _switch("Compile to a context model, then run that."),
    "compile_model_path": Flag("PATH", "The context model. Default model_ctx.onnx."),
    "compile_binary_embed": _switch("Keep the compiled binary inside it."),
    "compile_only": _switch("Compile and stop."),
    "enable_telemetry": _switch("Leave the runtime's telemetry on."),
    "b": Flag("ort", "The back end."),
    "h": _switch("Print this help."),
    "dialect": Flag(
        "current|classic|2019", "ortperf: the wording of the output.", read.choice("current", "classic", "2019")
    ),
    "json": Flag("FILE", "ortperf: save the full result."),
    "runtime": Flag("SPEC", "ortperf: a library file, an environment or a requirement."),
    "timeout": Flag("SECONDS", "ortperf: give up on one inference after this long.", read.seconds),
}
_REPEATABLE = ("f", "F", "C", "i")


def dashed(name: str) -> str:
    return f"-{name}" if len(name) == 1 else f"--{name}"


def _names_in(word: str) -> Iterator[tuple[str, str | None]]:
    """The flags in one word, each with the value that the word itself gives it."""
    body = word.removeprefix("-").removeprefix("-")
    name, sign, value = body.partition("=")
    if name == "telemetry_smoke_sessions":
        raise UsageError("--telemetry_smoke_sessions is Microsoft's own test of telemetry, and is not supported.")
    name = "h" if name in ("help", "helpfull", "?") else name
    if name in FLAGS:
        yield name, value if sign else None
    elif name.startswith("no") and name[2:] in FLAGS and not FLAGS[name[2:]].metavar and not sign:
        yield name[2:], "false"
    elif word.startswith("--") or ("_" in name and name.replace("_", "").isalpha() and name[0] not in "fFupRCi"):
        raise unknown_name("option", f"--{name}", map(dashed, FLAGS))
    else:
        for place, letter in enumerate(body):
            if letter not in FLAGS:
                raise UsageError(f"There is no option -{letter} (in '{word}'). -h lists the options.")
            if FLAGS[letter].metavar:
                yield letter, body[place + 1 :].removeprefix("=") or None
                return
            yield letter, None


def parse(words: Sequence[str]) -> tuple[dict[str, Any], list[str]]:
    """The flags that were given, and the paths."""
    given, paths, rest = dict[str, Any](), list[str](), iter(words)
    for word in rest:
        if word == "--":
            paths += rest
        elif word == "-" or not word.startswith("-"):
            paths.append(word)
        else:
            for name, value in _names_in(word):
                if value is None:
                    value = next(rest, None) if FLAGS[name].metavar else "true"
                if value is None:
                    raise UsageError(f"{dashed(name)} needs a value: {FLAGS[name].metavar}.")
                try:
                    given[name] = FLAGS[name].reader(
                        f"{given[name]} {value}" if name in _REPEATABLE and name in given else value
                    )
                except ValueError as error:
                    raise UsageError(f"{dashed(name)}: {error}.") from None
    return given, paths


def help_text() -> str:
    lines = ["usage: onnxruntime_perf_test [options] model_path [result_file]", ""]
    for name, flag in FLAGS.items():
        usage = f"  {dashed(name)} {flag.metavar}".rstrip()
        lines.append(f"{usage:<20}{flag.help}" if len(usage) < 19 else f"{usage}\n{'':<20}{flag.help}")
    return "\n".join([*lines, "", "Example: onnxruntime_perf_test -I -r 100 -x 1 model.onnx"])
