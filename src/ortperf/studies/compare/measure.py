"""Is B faster than A?"""

from collections.abc import Sequence
from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.errors import UsageError
from ortperf.planning.cases import case_specs, cases_on_shared_inputs
from ortperf.planning.context import Context
from ortperf.planning.explanation import with_causes_from_files
from ortperf.planning.paired import apply_limits
from ortperf.planning.quality import with_quality
from ortperf.planning.vary import case_count, varied_machines
from ortperf.schema import limits
from ortperf.schema.aliases import ModelSource, Vary
from ortperf.schema.keywords import CompareKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.studies.call import run_study
from ortperf.studies.catalog import COMPARE
from ortperf.studies.compare.saved import saved_results, side_by_side
from ortperf.studies.result import Result


def compare(
    *models: ModelSource | Result | Sequence[ModelSource | Result],
    vary: Vary | None = None,
    cluster: str | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[CompareKeywords],
) -> Result:
    """Compares models, or the values in `vary`, with the first: `compare("a.onnx", "b.onnx", fail_above="3%")`.

    Saved results (.json files or Results) can be compared too, as unpaired evidence. `result.exit_code` is the gate's.
    `cluster` is the address of a Dask scheduler.
    """
    return run_study(COMPARE, models, {"vary": vary or None, "cluster": cluster, **options}, watcher)


def _against_first(count: int) -> list[tuple[int, int]]:
    return [(0, index) for index in range(1, count)]


def _plan(context: Context) -> Plan:
    cases = cases_on_shared_inputs(context.preparer, case_specs(context.models, context.options))
    apply_limits(context, cases)
    context.study.pairs = _against_first(len(cases))
    plan = context.plan(cases, interleaved=True)
    if len(cases) == 1:  # One Case on several machines.
        plan.study.pairs = _against_first(len(plan.cases))
    if not plan.study.pairs:
        raise UsageError("The cluster has one machine, so there is nothing to compare.")
    return with_quality(context, plan)


def _compare_saved(context: Context) -> Measurement:
    saved = saved_results(context.sources)
    if len(saved) < len(context.sources) or context.options.given - {"fail_above"} or context.options.arrays:
        raise UsageError("Saved results can only be compared with each other, and take no option but --fail-above.")
    measurement = side_by_side(saved, context.study)
    context.protect_sources(measurement.plan)
    context.watcher.begin(measurement)
    return measurement


def measure_study(context: Context) -> Measurement:
    options = context.options
    if saved_results(context.sources):
        return _compare_saved(context)
    count = case_count(options, len(context.sources))
    fewest = 1 if varied_machines(options.study.vary) else 2
    if not fewest <= count <= limits.COMPARED:
        raise UsageError(
            f"A comparison takes 2 to {limits.COMPARED} cases, from models and --vary, not {count}. For more, sweep."
        )
    measurement = context.prepare_and_measure(_plan)
    return with_causes_from_files(context, measurement)
