"""One declaration for each study. Its command, its function and the command that repeats it all read this.

A study called NAME has its function and `measure_study` in studies/NAME/measure.py, any conclusion of its own in
conclude.py beside that, and its view in report/views/NAME.py. The declarations stand apart from those files so that
help can be printed without importing NumPy.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from msgspec import Struct

from ortperf.schema.declaration import declared
from ortperf.schema.metrics import Holder
from ortperf.schema.options import (
    Compilation,
    InputOptions,
    QualityOptions,
    RecordOptions,
    SessionOptions,
    Stopping,
    Tolerance,
    Traffic,
)


class Declaration(NamedTuple):
    name: str
    help: str
    options: tuple[str, ...]  # The fields that it takes, in the order in which help shows them.
    models: Literal["one", "several", "optional", "none", "suite", "program"] = "one"
    defaults: Mapping[str, object] = {}  # By field, where they are not the fields' own.
    default_texts: Mapping[str, str] = {}  # For help, where a default depends on other options.
    # Other options are ignored with a note. These would change what is measured, so they are errors.
    refused: tuple[str, ...] = ()
    keeps_given_options: bool = False  # It varies the options that were not given, so giving a default matters.
    times_runs: bool = True
    figures: tuple[Holder, ...] = ()  # The kinds of metric that only some studies give.
    stretched_limit_s: float = 60.0  # How far the default time limit may stretch for a slow model.


def _fields(*groups: type[Struct], without: tuple[str, ...] = ()) -> tuple[str, ...]:
    return tuple(option.field for group in groups for option in declared(group) if option.field not in without)


_OPEN_LOOP = ("rate", "arrivals")
_QUALITY = _fields(QualityOptions)
_GATES = ("budgets", "exclusive")
_CLOSED_LOOP = (
    *_fields(InputOptions, SessionOptions, Traffic, Stopping, Tolerance, without=(*_OPEN_LOOP, "processes")),
    *_GATES,
)

RUN = Declaration(
    name="run",
    help="""Measure how fast one model runs.

    MODEL is an .onnx or .ort file, a folder holding one, or hf://OWNER/REPO/PATH.

    \b
    Example:
      ortperf run model.onnx --dim sequence_length=128 --threads 1 --json result.json
    """,
    options=("then", *_CLOSED_LOOP, "processes", "energy", *_QUALITY, *_fields(Compilation)),
    figures=("quality",),
    refused=("rate",),
)

COMPARE = Declaration(
    name="compare",
    help="""Compare models or settings with the first.

    Each MODEL is a model as in 'run', or all are saved results.

    \b
    Examples:
      ortperf compare model.onnx model_quantized.onnx --inputs sentences/
      ortperf compare model.onnx --vary threads=1,2
      ortperf compare main.onnx branch.onnx --fail-above 3% --markdown comment.md
    """,
    options=("vary", *_CLOSED_LOOP, "energy", "fail_above", "min_cosine", *_QUALITY, "cluster"),
    models="several",
    figures=("quality",),
    defaults={"precision": 0.005},
    default_texts={"precision": "0.5%, or a third of --fail-above"},
    refused=("rate", "processes"),
)

ACCURACY = Declaration(
    name="accuracy",
    help="""Judge the answers against labels, and each case against the first. Nothing is timed.

    If they differ, it names the nodes that add the error.

    \b
    Examples:
      ortperf accuracy float.onnx int8.onnx --inputs reviews.csv --max-loss 1%
      ortperf accuracy model.onnx --inputs pictures/ --budget "accuracy>90%"
    """,
    options=(
        *_QUALITY,
        "vary",
        *_fields(InputOptions, SessionOptions, Tolerance),
        "min_cosine",
        "state",
        "timeout",
        *_GATES,
    ),
    models="several",
    times_runs=False,
    figures=("quality",),
    refused=("rate", "processes"),
)

SWEEP = Declaration(
    name="sweep",
    help="""Measure every combination of models and settings.

    \b
    Example:
      ortperf sweep model.onnx --vary dim.batch=1,8,64 --vary threads=1,2 --plot sweep.png
    """,
    options=("vary", *_CLOSED_LOOP, "processes", *_OPEN_LOOP, "slo", "save", "resume", "cluster"),
    models="several",
    defaults={"max_time": 3.0},
    default_texts={"max_time": "3 for each case"},
)

TUNE = Declaration(
    name="tune",
    help="""Find the best settings, and confirm them against the default.

    Options that you set stay as they are.

    \b
    Example:
      ortperf tune model.onnx --goal throughput --slo "p99<20ms"
    """,
    options=("goal", "cluster", "vary", *_CLOSED_LOOP, "processes", "slo"),
    defaults={"max_time": 60.0, "precision": 0.01, "atol": 1e-3, "rtol": 1e-3},
    refused=("rate",),
    keeps_given_options=True,
)

LOAD = Declaration(
    name="load",
    help="""Measure latency at a rate of requests, or find the highest rate that meets an objective.

    \b
    Examples:
      ortperf load model.onnx --rate 50 --callers 2
      ortperf load model.onnx --slo "p99<20ms" --plot load.png
    """,
    options=(*_OPEN_LOOP, "slo", "vary", *_CLOSED_LOOP, "processes", *_QUALITY),
    figures=("quality",),
    default_texts={"max_time": "10, or 60 to find a rate"},
)

PROFILE = Declaration(
    name="profile",
    help="""Show where the time goes, or where two models differ.

    With --prompt, a language model's prefill and decode are profiled apart.

    \b
    Examples:
      ortperf profile model.onnx --trace trace.json
      ortperf profile smollm2/ --prompt 128
      ortperf profile model.onnx model_quantized.onnx --html difference.html
    """,
    default_texts={"prompt": "none"},
    options=(
        "vary",
        "trace",
        "prompt",
        "state",
        *_fields(InputOptions, SessionOptions, Stopping, Tolerance, without=("precision",)),
        *_GATES,
    ),
    models="several",
    refused=("rate", "processes", "callers"),
)

GENERATE = Declaration(
    name="generate",
    help="""Time whole generations: the first token, tokens a second and memory.

    MODEL is a decoder, a folder with any encoder and decoders, or hf://OWNER/REPO[/FOLDER]. Several are compared.

    \b
    Examples:
      ortperf generate smollm2/ smollm2-int4/ --vary prompt=128,1024
      ortperf generate smollm2/ --inputs chats.jsonl --until-end --rate 0.5 --slo "first_token_p90<2s"
      ortperf generate whisper-tiny/ --inputs clips/ --labels transcripts.txt
    """,
    options=(
        "prompt",
        "tokens",
        "greedy",
        "chat",
        "until_end",
        "state",
        "vary",
        *_CLOSED_LOOP,
        *_OPEN_LOOP,
        "slo",
        "energy",
        "fail_above",
        "min_cosine",
        *_QUALITY,
    ),
    models="several",
    defaults={"max_time": 20.0},
    default_texts={"max_time": "20 for each --prompt, or what a --rate needs"},
    refused=("processes",),
    figures=("generation", "stream", "quality"),
    stretched_limit_s=40.0,  # With the loop check and the output check, that is about a minute.
)

OPTIMIZE = Declaration(
    name="optimize",
    help="""Find the fastest copy of a model that is still right.

    It rewrites and quantises copies, and confirms the best on data that the search never saw. The original is never
    changed. A language model is timed on whole generations.

    \b
    Example:
      ortperf optimize model.onnx --inputs data/ --max-loss 1% --output faster.onnx
    """,
    options=(
        *("output", "min_cosine", "allow", "remedies", "keep", "only_outputs"),
        *_QUALITY,
        *("prompt", "tokens", "state"),
        *_CLOSED_LOOP,
    ),
    default_texts={"max_time": "none: the search is bounded by its steps"},
    refused=("rate", "processes"),
    figures=("generation", "quality"),
)

STREAM = Declaration(
    name="stream",
    help="""Time a model that carries state from chunk to chunk. Several are compared.

    \b
    Example:
      ortperf stream silero_vad.onnx --shape input=1x576 --hop 32ms
    """,
    options=("hop", "state", "vary", *_CLOSED_LOOP, "energy", "fail_above", "min_cosine", *_QUALITY),
    models="several",
    refused=("rate", "processes"),
    figures=("stream", "quality"),
)

CHECK = Declaration(
    name="check",
    help="""Run the benchmarks in ortperf.toml, and hold each to its budgets.

    FILE is the suite: by default ortperf.toml, or [tool.ortperf] in pyproject.toml.

    \b
    Example:
      ortperf check --against origin/main --markdown comment.md
    """,
    options=("against", "fail_above", *_QUALITY, "target", "max_time", "exclusive"),
    models="suite",
    defaults={"exclusive": True},
    default_texts={
        "max_time": "each benchmark's own",
        "fail_above": "each benchmark's own",
        "target": "each benchmark's own",
    },
)

# The studies that return a Result, by name.
STUDIES = {
    study.name: study
    for study in (RUN, COMPARE, ACCURACY, SWEEP, TUNE, LOAD, PROFILE, GENERATE, STREAM, OPTIMIZE, CHECK)
}

INPUTS = Declaration(
    name="inputs",
    help="""Show the inputs that would be used, and why.

    --save takes an .npz file, or a folder that gets test_data_set_0.

    \b
    Example:
      ortperf inputs model.onnx --dim batch=8 --save inputs.npz
    """,
    options=("save", "state", *_fields(InputOptions), "runtime", "custom_ops"),
)

BINDINGS = Declaration(
    name="bindings",
    help="""Measure what each Python binding costs per call.

    Without a MODEL it measures Y = X + 1, on squares of side 1, 10, 100 and 1000.

    \b
    Example:
      ortperf bindings --plot bindings.png
    """,
    options=(*_fields(InputOptions, without=("fix_dims",)), "threads", "runtime", "max_time"),
    models="optional",
    defaults={"threads": 1},
    refused=("target",),
)

RECORD = Declaration(
    name="record",
    help="""Run a Python program unchanged, and record its models, options and inputs.

    The program's output and exit code pass through. The report goes to standard error.

    \b
    Examples:
      ortperf record -- python app.py photo.jpg
      ortperf record --swap det.onnx=det.fast.onnx -- python app.py photo.jpg
    """,
    options=(*_fields(RecordOptions), "seed"),
    models="program",
)

FUNCTIONS = STUDIES | {
    study.name: study for study in (BINDINGS, RECORD)
}  # Those that are public functions of the package.

PROVIDERS = Declaration(
    name="providers",
    help="""Show the runtime in use, and which providers really load.

    \b
    Example:
      ortperf providers --runtime onnxruntime-openvino
    """,
    options=("target", "runtime", "plugins"),
    models="none",
)
