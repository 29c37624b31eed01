"""Is B faster than A?"""

import os
from collections.abc import Sequence
from typing import Any

from ortperf.engine.measure import Watcher
from ortperf.errors import UsageError
from ortperf.model.load import Source
from ortperf.schema import limits
from ortperf.schema.declaration import Keywords, as_flags
from ortperf.schema.options import Gate, Tolerance
from ortperf.schema.plan import Plan
from ortperf.studies import vary as varying
from ortperf.studies.cases import cases_on_shared_inputs, entries, sources_of
from ortperf.studies.context import prepare_and_measure, venue
from ortperf.studies.options import Options, new_study
from ortperf.studies.preparation import Preparer
from ortperf.studies.result import Result, concluded
from ortperf.studies.saved import saved_names, side_by_side

_PRECISION = 0.005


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
        study = new_study("compare", [*saved_names(given), *as_flags(gate)])
        study.fail_above = gate.fail_above
        measurement = side_by_side(given, study)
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
