"""Is B faster than A?"""

import os
from collections.abc import Sequence
from typing import Any

from msgspec.structs import replace

from ortperf.engine.measure import Watcher
from ortperf.errors import UsageError
from ortperf.inputs.models import Source
from ortperf.schema import limits
from ortperf.schema.declaring import Keywords, as_flags
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Gate, Tolerance
from ortperf.schema.plan import Plan, Study
from ortperf.studies import varying
from ortperf.studies.crossing import entries, short_names, sources_of
from ortperf.studies.measuring import prepare_and_measure
from ortperf.studies.options import Options
from ortperf.studies.preparing import Preparer
from ortperf.studies.result import Result, concluded
from ortperf.studies.series import merged
from ortperf.studies.sharing import cases_on_shared_inputs
from ortperf.studies.venue import venue

_PRECISION = 0.005


def _principal(result: Result) -> Measurement:
    """Without a profile's helper Cases and a tuning's trials, which come last."""
    count = sum(case.stage in ("", "confirmation") for case in result.plan.cases) or len(result.plan.cases)
    groups = [kept for group in result.plan.groups if (kept := [index for index in group if index < count])]
    plan = replace(result.plan, cases=result.plan.cases[:count], groups=groups)
    return Measurement(plan=plan, replicates=[each for each in result.replicates if each.case < count])


def _saved(given: list[Any], gate: Gate) -> Measurement:
    """Files with equally many Cases are compared Case by Case; otherwise all are compared with the first."""
    results = [_principal(each if isinstance(each, Result) else Result.load(each)) for each in given]
    sources = [
        f"result {number}" if isinstance(each, Result) else os.fspath(each) for number, each in enumerate(given, 1)
    ]
    study = Study(kind="compare", command=["ortperf", "compare", *sources, *as_flags(gate)], fail_above=gate.fail_above)
    whole = merged(results, results[0].plan.stopping, study)
    labels = [
        name if len(result.plan.cases) == 1 else f"{name}: {case.label}"
        for name, result in zip(short_names(sources), results, strict=True)
        for case in result.plan.cases
    ]
    whole.plan.cases = [
        replace(
            case,
            label=label,
            stage="",
            workload=replace(case.workload, read_files=[*case.workload.read_files, *sources]),
        )
        for case, label in zip(whole.plan.cases, labels, strict=True)
    ]
    size = len(results[0].plan.cases) if len({len(result.plan.cases) for result in results}) == 1 < len(results) else 1
    study.pairs = [(index % size, index) for index in range(size, len(whole.plan.cases))]
    if not study.pairs:
        raise UsageError("Give two saved results or more.")
    return whole


def compare(
    *models: Source | Result | Sequence[Source | Result],
    vary: Any = None,
    cluster: str | None = None,
    watcher: Watcher | None = None,
    **options: Any,
) -> Result:
    """Compares models, or the values in `vary`, with the first: `compare("a.onnx", "b.onnx", fail_above="3%")`.

    Saved results (.json files or Results) can be compared too, as unpaired evidence. `result.exit_code` is the gate's.
    """
    given: list[Any] = [each for item in models for each in (item if isinstance(item, list | tuple) else [item])]
    keywords = Keywords(options)
    gate = keywords.take(Gate)
    saved = [isinstance(each, Result) or os.fspath(each).lower().endswith(".json") for each in given]
    if any(saved):
        if not all(saved) or vary or keywords.left:
            raise UsageError("Saved results can only be compared with each other, and take no option but --fail-above.")
        measurement = _saved(given, gate)
        if watcher:
            watcher.begin(measurement)
        return concluded(measurement)
    sources, chosen = (
        sources_of(given),
        Options.read(keywords.left, precision=gate.fail_above / 3 if gate.fail_above else _PRECISION),
    )
    varied = varying.axes(vary, chosen)
    count = len(sources) * len([each.closed_loop() for _, each in varying.combinations(varied, chosen)])
    machines = varying.machines(vary)
    if not (1 if machines else 2) <= count <= limits.COMPARED:
        raise UsageError(
            f"A comparison takes 2 to {limits.COMPARED} cases, from models and --vary, not {count}. For more, sweep."
        )

    def plan(preparer: Preparer) -> Plan:
        cases, study = (
            cases_on_shared_inputs(preparer, entries(preparer, sources, varied, chosen)),
            chosen.study("compare", sources),
        )
        study.command += [*varying.as_words(vary), *as_flags(gate)]
        study.pairs, study.fail_above = [(0, index) for index in range(1, count)], gate.fail_above
        study.check_outputs = chosen.tolerance != Tolerance()
        made = place.spread(
            Plan(
                cases=cases, groups=[list(range(count))], stopping=chosen.stopping, seed=chosen.inputs.seed, study=study
            )
        )
        study.pairs = study.pairs or [
            (0, index) for index in range(1, len(made.cases))
        ]  # One Case on several machines.
        if not study.pairs:
            raise UsageError("The cluster has one machine, so there is nothing to compare.")
        return made

    with venue(cluster, machines) as place:
        return concluded(prepare_and_measure(plan, watcher, place.map))
