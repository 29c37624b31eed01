"""Every combination of models and settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.errors import UsageError
from ortperf.planning.cases import case_or_failure, case_specs
from ortperf.planning.context import Context
from ortperf.schema.aliases import ModelSource, PathLike, Vary
from ortperf.schema.keywords import SweepKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.studies.call import run_study
from ortperf.studies.catalog import SWEEP
from ortperf.studies.result import NotSaved, Result
from ortperf.studies.sweep.journal import Journal, earlier_replicates, journal_of


def sweep(
    *models: ModelSource | Sequence[ModelSource],
    vary: Vary | None = None,
    save: PathLike | None = None,
    resume: bool = False,
    cluster: str | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[SweepKeywords],
) -> Result:
    """Measures every combination: `sweep("m.onnx", vary={"dim.batch": [1, 8], "threads": [1, 2]})`.

    A combination that fails is a failed Case. With `save`, results are written there as they come, and `resume`
    continues from that file. If saving fails, the ResultFileError has the whole `result`.
    `cluster` is the address of a Dask scheduler.
    """
    keywords = {"vary": vary, "save": save, "resume": resume, "cluster": cluster, **options}
    result = run_study(SWEEP, models, keywords, watcher)
    if result.plan.study.save_error:
        raise NotSaved(result)
    return result


def _plan(context: Context) -> Plan:
    specs = case_specs(context.models, context.options)
    return context.plan([case_or_failure(context.preparer, spec) for spec in specs])


def _measure_with_journal(context: Context, path: Path) -> Measurement:
    context.guard.reserve("--json", path)
    context.guard.reserve("the journal of --json", journal_of(path))
    plan = _plan(context)
    context.protect_sources(plan)
    earlier = []
    if context.options.study.resume:
        earlier = earlier_replicates(path, plan, runs_here=not context.options.study.cluster)
    journal = Journal(path, context.watcher, context.guard)
    measurement = context.measure(plan, earlier=earlier, watcher=journal)
    if measurement.replicates:
        with context.keeping_work():
            journal.close()
    return measurement


def measure_study(context: Context) -> Measurement:
    options = context.options.study
    if options.save:
        return _measure_with_journal(context, Path(options.save))
    if options.resume:
        raise UsageError("--resume continues a result file: name it with --json FILE.")
    return context.measure(_plan(context))
