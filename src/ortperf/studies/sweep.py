"""Every combination of models and settings."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ortperf.engine.measure import Watcher, measure
from ortperf.errors import UsageError
from ortperf.files import check_writable, refuse_overwriting, scratch_folder
from ortperf.model.load import Source
from ortperf.schema.plan import Plan
from ortperf.studies import vary as varying
from ortperf.studies.cases import case_or_failure, entries, sources_of
from ortperf.studies.context import venue
from ortperf.studies.journal import Journal, earlier_replicates
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer
from ortperf.studies.result import Result, concluded

_SECONDS_PER_CASE = 3.0


def sweep(
    *models: Source | Sequence[Source],
    vary: Any = None,
    save: str | os.PathLike[str] | None = None,
    resume: bool = False,
    cluster: str | None = None,
    watcher: Watcher | None = None,
    **options: Any,
) -> Result:
    """Measures every combination: `sweep("m.onnx", vary={"dim.batch": [1, 8], "threads": [1, 2]})`.

    A combination that fails is a failed Case. With `save`, results are written there as they come, and `resume`
    continues from that file.
    """
    sources, chosen = sources_of(models), Options.read(options, max_time=_SECONDS_PER_CASE)
    varied, machines = varying.axes(vary, chosen), varying.machines(vary)
    if resume and not save:
        raise UsageError("--resume continues a result file: name it with --json FILE.")
    if save:
        check_writable(Path(save))
    with scratch_folder() as scratch:
        preparer, study = Preparer(scratch), chosen.study("sweep", sources)
        cases = [case_or_failure(preparer, entry) for entry in entries(preparer, sources, varied, chosen)]
        study.command += varying.as_words(vary)
        with venue(cluster, machines) as place:
            groups = [[index] for index in range(len(cases))]
            plan = place.spread(
                Plan(cases=cases, groups=groups, stopping=chosen.stopping, seed=chosen.inputs.seed, study=study)
            )
            if not save:
                return concluded(measure(plan, place.map, watcher=watcher))
            refuse_overwriting([Path(save)], plan.source_files())
            journal, earlier = (
                Journal(Path(save), watcher or Watcher()),
                earlier_replicates(Path(save), plan, runs_here=cluster is None) if resume else [],
            )
            measurement = measure(plan, place.map, watcher=journal, earlier=earlier)
    if measurement.replicates:
        journal.close(Result.of(measurement))
    return concluded(measurement)
