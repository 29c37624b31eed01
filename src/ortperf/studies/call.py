"""One call of a study: from its models and keywords to its Result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import import_module

from ortperf.engine.watcher import Watcher
from ortperf.errors import OrtperfError, ResultFileError, UsageError
from ortperf.files import full_scratch_error
from ortperf.planning.context import Context
from ortperf.planning.guard import OutputGuard
from ortperf.planning.options import Options
from ortperf.planning.vary import check_combinations, varied_axes, varied_machines
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.schema.secrets import without_secrets
from ortperf.studies.catalog import Declaration
from ortperf.studies.repeat import CannotRepeat, repeat_command
from ortperf.studies.request import read_options, refusal
from ortperf.studies.result import Interrupted, MeasurementError, Result

MeasureStudy = Callable[[Context], Measurement]


def _listed(models: Sequence[object]) -> list[object]:
    """Models may be given one by one, or as a list."""
    return [model for item in models for model in (item if isinstance(item, list | tuple) else [item])]


def _check_usage(declaration: Declaration, sources: list[object], options: Options) -> None:
    if not sources:
        raise UsageError("Give at least one model.")
    if len(sources) > 1 and declaration.models != "several":
        raise UsageError(f"'{declaration.name}' takes one model, not {len(sources)}.")
    check_combinations(options, len(sources))
    for axis in varied_axes(options.study.vary):
        if axis.option.field in declaration.refused and any(value != axis.value_in(options) for value in axis.values):
            raise refusal(axis.option, declaration)
    has_target = options.session.is_remote or "target" in options.study.vary
    if has_target and options.study.cluster:
        raise UsageError("--target and --cluster each say where to measure. Give one of them.")
    if has_target and options.compilation.compile_to:
        raise UsageError("--compile writes a model for the machine that it runs on. Run that command on the target.")
    if varied_machines(options.study.vary) and not options.study.cluster:
        raise UsageError("--vary machine needs --cluster, which 'compare' and 'sweep' take.")


def _idle_option_notes(options: Options, plan: Plan) -> Iterator[str]:
    """On options that the study takes, but that had nothing to act on."""
    if "inter_threads" in options.given and not any(case.session.parallel for case in plan.cases):
        yield "--inter-threads has no effect without --parallel."
    if options.compilation.compile_embed and not options.compilation.compile_to:
        yield "--compile-embed has no effect without --compile."
    if "arrivals" in options.given and not any(case.traffic.rate for case in plan.cases):
        yield "--arrivals has no effect without --rate."


def _describe_request(context: Context, declaration: Declaration) -> None:
    """Records in the Study what was asked for."""
    options = context.options
    study = context.study
    study.kind = declaration.name
    study.goal = options.study.goal
    study.objective = options.study.slo
    study.fail_above = options.study.fail_above
    study.check_outputs = bool(options.given & {"atol", "rtol"})
    named = {*options.given, *options.study.vary}
    study.provider_is_default = not declaration.keeps_given_options and not named & {"provider", "devices", "device"}
    study.precision_is_default = "precision" not in named
    try:
        study.command = repeat_command(declaration, context.sources, options)
    except CannotRepeat as reason:
        study.cannot_repeat = f"No command repeats this study, since {reason}."


def _measure(context: Context, measure_study: MeasureStudy) -> Measurement:
    """A full temporary folder is named as the cause of whatever failed."""
    try:
        measurement = measure_study(context)
    except (OrtperfError, OSError) as error:
        is_own_fault = isinstance(error, UsageError | ResultFileError)
        raise error if is_own_fault else full_scratch_error(context.scratch) or error from None
    has_failure = any(replicate.error or replicate.check_error for replicate in measurement.replicates)
    if has_failure and not context.study.errors and (full := full_scratch_error(context.scratch)):
        context.study.errors.append(str(full))
    return measurement


def _summarised(measurement: Measurement) -> Result:
    """Ctrl-C at this last step must not lose the measurement."""
    result = Result.of(without_secrets(measurement))
    try:
        result.summary  # noqa: B018 - it is computed on first use.
    except KeyboardInterrupt:
        result.plan.study.interrupted = True
    return result


def run_study(
    declaration: Declaration,
    models: Sequence[object],
    keywords: Mapping[str, object],
    watcher: Watcher | None = None,
    guard: OutputGuard | None = None,
    measure_study: MeasureStudy | None = None,
    started_ns: int | None = None,
) -> Result:
    """Raises MeasurementError if the study fails, and Interrupted on Ctrl-C. Both carry the Result so far.

    `measure_study` replaces the study's own way of measuring. The time limit counts from `started_ns`, or from now.
    """
    options = read_options(declaration, keywords)
    sources = _listed(models)
    _check_usage(declaration, sources, options)
    with Context(options, sources, watcher, guard, started_ns) as context:
        if options.study.exclusive:
            context.wait_for_machine()
        _describe_request(context, declaration)
        measurement = _measure(
            context, measure_study or import_module(f"ortperf.studies.{declaration.name}.measure").measure_study
        )
    context.study.notes += _idle_option_notes(options, measurement.plan)
    result = _summarised(measurement)
    if result.plan.study.interrupted:
        raise Interrupted(result)
    if result.failed:
        raise MeasurementError(result)
    return result
