"""One call of a study: from its models and keywords to its Result."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import cast

from ortperf.engine.measure import Watcher
from ortperf.errors import UsageError
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan, StudyKind
from ortperf.studies.catalog import Declaration
from ortperf.studies.context import Context
from ortperf.studies.options import Options, read_options, refusal
from ortperf.studies.repeat import CannotRepeat, repeat_command
from ortperf.studies.result import Interrupted, MeasurementError, Result
from ortperf.studies.vary import check_combinations, varied_axes, varied_machines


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
    if varied_machines(options.study.vary) and not options.study.cluster:
        raise UsageError("--vary machine needs --cluster, which 'compare' and 'sweep' take.")


def _idle_option_notes(options: Options, plan: Plan) -> Iterator[str]:
    """On options that the study takes, but that had nothing to act on."""
    if "inter_threads" in options.given and not any(case.session.parallel for case in plan.cases):
        yield "--inter-threads has no effect without --parallel."
    if options.given & {"atol", "rtol"} and not any(map(plan.requires_check, range(len(plan.cases)))):
        yield "--atol and --rtol have no effect here, since there are no expected outputs to compare with."
    if options.compilation.compile_embed and not options.compilation.compile_to:
        yield "--compile-embed has no effect without --compile."
    if "arrivals" in options.given and not any(case.traffic.rate for case in plan.cases):
        yield "--arrivals has no effect without --rate."


def run_study(
    declaration: Declaration,
    models: Sequence[object],
    keywords: Mapping[str, object],
    watcher: Watcher | None = None,
    output_files: Iterable[Path] = (),
) -> Result:
    """Raises MeasurementError if the study fails, and Interrupted on Ctrl-C. Both carry the Result so far."""
    options = read_options(declaration, keywords)
    sources = _listed(models)
    _check_usage(declaration, sources, options)
    with Context(options, sources, watcher, output_files) as context:
        if options.study.exclusive:
            context.wait_for_machine()
        study = context.study
        study.kind = cast(StudyKind, declaration.name)
        study.goal = options.study.goal
        study.objective = options.study.slo
        study.fail_above = options.study.fail_above
        named = {*options.given, *options.study.vary}
        study.provider_is_default = declaration.name != "tune" and not named & {"provider", "devices", "device"}
        study.precision_is_default = "precision" not in named
        try:
            study.command = repeat_command(declaration, sources, options)
        except CannotRepeat as reason:
            study.cannot_repeat = f"No command repeats this study, since {reason}."
        measure_study: Callable[[Context], Measurement] = import_module(
            f"ortperf.studies.{declaration.name}"
        ).measure_study
        measurement = measure_study(context)
    study.notes += _idle_option_notes(options, measurement.plan)
    result = Result.of(measurement)
    if study.interrupted:
        raise Interrupted(result)
    if result.failed:
        raise MeasurementError(result)
    return result
