"""The `ortperf` command and its subcommands. They import a study only to run it, so that help is quick."""

import os
from typing import Any

import click

import ortperf
from ortperf.cli.flags import Flag, command, flags_of, output_flags
from ortperf.schema.options import (
    Compilation,
    Gate,
    Goal,
    InputOptions,
    Service,
    SessionOptions,
    Stopping,
    Tolerance,
    Traffic,
)

_MODELS = click.Argument(["models"], metavar="MODEL...", nargs=-1, required=True, type=click.Path(readable=False))
_VARY = Flag(
    "Varying", "--vary", metavar="KEY=a,b,c", multiple=True, help="An option's name, or dim.NAME, and its values."
)
_CLUSTER = Flag("Study", "--cluster", metavar="ADDRESS", help="Run the rounds on this Dask scheduler's workers.")
_OPEN_LOOP = "rate", "arrivals"
_MODEL = click.Argument(["model"], type=click.Path(readable=False))


@command(
    _MODEL,
    *flags_of(InputOptions, SessionOptions, Compilation, Traffic, Stopping, Tolerance, without=_OPEN_LOOP),
    *output_flags(),
)
def run(model: str, **options: Any) -> int:
    """Measure how fast one model runs.

    MODEL is an .onnx or .ort file, a folder holding one, or hf://OWNER/REPO/PATH.

    \b
    Example:
      ortperf run model.onnx --dim sequence_length=128 --threads 1 --json result.json
    """
    from ortperf.cli.output import conduct
    from ortperf.studies.run import run as study

    return conduct(study, model, options)


@command(click.Argument(["result"], type=click.Path(readable=False)), *output_flags())
def show(result: str, **options: Any) -> int:
    """Show a saved result again, in any output format.

    \b
    Example:
      ortperf show result.json --markdown -
    """
    from ortperf.cli.output import Outputs
    from ortperf.studies.result import Result

    outputs = Outputs(options)
    loaded = Result.load(result)
    outputs.protect([result, *loaded.plan.source_files()])
    return outputs.present(loaded)


@command(*flags_of(SessionOptions, only=["runtime", "plugins"]), *output_flags("json", "markdown", "html"))
def providers(**options: Any) -> int:
    """Show the runtime in use, and which providers really load.

    \b
    Example:
      ortperf providers --runtime onnxruntime-openvino
    """

    from ortperf.cli.output import Outputs
    from ortperf.report.views.providers import providers_document
    from ortperf.schema.result_file import as_json
    from ortperf.studies.providers import survey_providers

    outputs = Outputs(options)
    survey = survey_providers(**options)
    return outputs.emit(providers_document(survey), [], {"json": lambda: as_json(survey)})


@command(
    click.Argument(["model"], required=False, type=click.Path(readable=False)),
    *flags_of(InputOptions, without=["fix_dims"]),
    *flags_of(SessionOptions, Stopping, only=["threads", "runtime", "max_time"]),
    *output_flags(),
)
def bindings(model: str | None = None, **options: Any) -> int:
    """Measure what each Python binding costs per call.

    Without a MODEL it is Y = X + 1, on squares of side 1, 10, 100 and 1000. --threads is 1 unless given.

    \b
    Example:
      ortperf bindings --plot bindings.png
    """
    from ortperf.cli.output import present_bindings

    return present_bindings(model, options)


@command(
    _MODEL,
    click.Option(
        ["--save"],
        metavar="PATH",
        type=click.Path(readable=False),
        help="An .npz file, or a folder for test_data_set_0.",
    ),
    *flags_of(InputOptions),
    *flags_of(SessionOptions, only=["runtime", "custom_ops"]),
    *output_flags("json", "markdown", "html"),
)
def inputs(model: str, **options: Any) -> int:
    """Show the inputs that would be used, and why.

    \b
    Example:
      ortperf inputs model.onnx --dim batch=8 --save inputs.npz
    """

    from ortperf.cli.output import Outputs
    from ortperf.report.views.inputs import input_remarks, inputs_document
    from ortperf.schema.result_file import as_json
    from ortperf.studies.inputs import work_out_inputs

    outputs = Outputs(options)
    case = work_out_inputs(model, **options)
    outputs.protect(case.source_files())
    case.workload.file = case.workload.expected_file = ""
    code = outputs.emit(inputs_document(case), input_remarks(case), {"json": lambda: as_json(case.workload)})
    return code or int(bool(case.workload.error))


@command(
    _MODELS,
    _VARY,
    *flags_of(InputOptions, SessionOptions, Traffic, Stopping, Tolerance, Gate, without=_OPEN_LOOP),
    _CLUSTER,
    *output_flags(),
)
def compare(models: tuple[str, ...], **options: Any) -> int:
    """Compare models or settings with the first.

    Each MODEL is a model as in 'run', or all are saved results.

    \b
    Examples:
      ortperf compare model.onnx model_quantized.onnx
      ortperf compare model.onnx --vary threads=1,2
      ortperf compare main.onnx branch.onnx --fail-above 3% --markdown comment.md
    """
    from ortperf.cli.output import conduct
    from ortperf.studies.compare import compare as study

    return conduct(study, models, options)


@command(
    _MODELS,
    _VARY,
    *flags_of(InputOptions, SessionOptions, Traffic, Stopping, Tolerance),
    Flag("Study", "--resume", is_flag=True, help="Continue the sweep that --json FILE holds."),
    _CLUSTER,
    *output_flags(),
)
def sweep(models: tuple[str, ...], **options: Any) -> int:
    """Measure every combination of models and settings.

    --max-time is for each case, and 3 unless given.

    \b
    Example:
      ortperf sweep model.onnx --vary dim.batch=1,8,64 --vary threads=1,2 --plot sweep.png
    """
    from ortperf.cli.output import conduct
    from ortperf.studies.sweep import sweep as study

    target = options.get("json", "-")
    is_file = target != "-" and (os.path.isfile(target) or not os.path.exists(target))
    return conduct(study, models, options | ({"save": target} if is_file else {}))


@command(
    _MODEL,
    *flags_of(Goal),
    _CLUSTER,
    _VARY,
    *flags_of(InputOptions, SessionOptions, Traffic, Service, Stopping, Tolerance, without=_OPEN_LOOP),
    *output_flags(),
)
def tune(model: str, **options: Any) -> int:
    """Find the best settings, and confirm them against the default.

    Options that you set stay as they are. --max-time is 60 unless given.

    \b
    Example:
      ortperf tune model.onnx --goal throughput --slo "p99<20ms"
    """
    from ortperf.cli.output import conduct
    from ortperf.studies.tune import tune as study

    return conduct(study, model, options)


@command(
    _MODEL,
    *flags_of(Traffic, Service),
    _VARY,
    *flags_of(InputOptions, SessionOptions, Stopping, Tolerance),
    *output_flags(),
)
def load(model: str, **options: Any) -> int:
    """Measure latency under arrivals, or the highest rate that meets an objective.

    For the search, --max-time is 60 unless given.

    \b
    Examples:
      ortperf load model.onnx --rate 50 --callers 2
      ortperf load model.onnx --slo "p99<20ms" --plot load.png
    """
    from ortperf.cli.output import conduct
    from ortperf.studies.load import load as study

    return conduct(study, model, options)


@command(
    _MODELS,
    _VARY,
    Flag("Study", "--trace", metavar="FILE", type=click.Path(readable=False), help="Keep a trace that Perfetto opens."),
    *flags_of(InputOptions, SessionOptions, Stopping, Tolerance, without=["precision"]),
    *output_flags(),
)
def profile(models: tuple[str, ...], **options: Any) -> int:
    """Show where the time goes, or where two models differ.

    \b
    Examples:
      ortperf profile model.onnx --trace trace.json
      ortperf profile model.onnx model_quantized.onnx --html difference.html
    """
    from ortperf.cli.output import conduct
    from ortperf.studies.profile import profile as study

    return conduct(study, models, options)


ALL = [run, inputs, compare, sweep, tune, load, profile, bindings, show, providers]


def _version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from ortperf.runtime.api import load_api
        from ortperf.runtime.libraries import find_library, installed_library

        present = os.environ.get("ORTPERF_RUNTIME") or installed_library()
        runtime = load_api(find_library()).release if present else "not installed; it is fetched on first use"
        click.echo(f"ortperf {ortperf.__version__}, ONNX Runtime {runtime}")
        context.exit()


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_version, help="Show the versions and exit."
)
def cli() -> None:
    """Learn how fast an ONNX model runs.

    \b
    Example:
      ortperf run model.onnx
    """


for subcommand in ALL:
    cli.add_command(subcommand)


def invoke() -> int:
    try:
        return int(cli.main(prog_name="ortperf", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
