"""Where does the time go? A short profiled pass, interleaved with an unprofiled one."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from ortperf.analysis.profile import REFERENCE_SIDE
from ortperf.analysis.samples import median_s
from ortperf.analysis.traces import read_events
from ortperf.engine.measure import Watcher
from ortperf.errors import UsageError
from ortperf.files import check_writable, refuse_models, refuse_overwriting, scratch_folder, write_whole
from ortperf.model.builtin import square_matmul
from ortperf.model.load import Source
from ortperf.schema.options import InputOptions, Stopping
from ortperf.schema.plan import Case, Role, Study
from ortperf.studies import vary as varying
from ortperf.studies.cases import cases_on_shared_inputs, entries, sources_of
from ortperf.studies.context import Series, merged
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer
from ortperf.studies.result import Result, concluded

_MOST_EVENTS = 25_000  # In one process. The runtime stops at a million, by when it holds gigabytes.
_MOST_RUNS = 300
_WORTH_CONFIRMING = 0.85


def _helper(case: Case, index: int, role: Role, **changes: Any) -> Case:
    workload = replace(case.workload, notes=[], expected_file="")
    return replace(case.with_role(role), helps=index, workload=workload, session=replace(case.session, **changes))


def _size(probe: Result, asked: Stopping, left_s: float) -> Stopping:
    """As many runs as the event budget allows, in as many rounds as the time does. Every timed run follows an
    untimed one.
    """
    events = max(1, *(sum(node.calls for node in each.nodes) for each in probe.replicates))
    latency_s = max(median_s(each.blocks) for each in probe.replicates)
    loading_s = sum(each.round_ns / 1e9 for each in probe.replicates)
    most_rounds = 3 if len(probe.replicates) == 1 else 5  # A difference needs an interval; shares hardly vary.
    rounds = max(1, min(most_rounds, int(left_s / (3 * loading_s + 0.6 * len(probe.replicates)))))
    wanted = (
        asked.runs / rounds
        if asked.runs
        else (asked.duration / rounds if asked.duration else asked.max_time / 50) / latency_s
    )
    runs = max(1, int(min(max(wanted, 0 if asked.runs else 3), _MOST_RUNS, _MOST_EVENTS / events / 2.5)))
    return replace(
        asked,
        runs=min(asked.runs or runs * rounds, runs * rounds),
        duration=None,
        rounds=rounds,
        warmup_runs=max(1, runs // 4),
    )


def _denormals(series: Series, case: Case, index: int, stopping: Stopping) -> list[Result]:
    """A quick look, and a paired run in earnest only if that seems to show something."""
    pair, study = (
        [_helper(case, index, "unflushed"), _helper(case, index, "flushed", flush_denormals=True)],
        Study(pairs=[(0, 1)]),
    )
    ratio = series.step(pair, replace(stopping, runs=4, rounds=1, warmup_runs=1), study).summary.comparisons[0].ratio
    if ratio is None or ratio.value > _WORTH_CONFIRMING or series.interrupted:
        return []
    return [series.step(pair, replace(stopping, runs=32, rounds=4, warmup_runs=1), replace(study))]


def _reference(preparer: Preparer, scratch: Path, case: Case, index: int, options: Options) -> Case:
    path = scratch / "reference" / "matmul.onnx"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(square_matmul(REFERENCE_SIDE))
    plain = replace(options, inputs=InputOptions(), arrays=None)
    return _helper(
        replace(preparer.case(preparer.model(path, options.session), plain, case.label), session=case.session),
        index,
        "reference",
    )


def _write_trace(path: Path, result: Result) -> None:
    """Each Case's first profiled process, as a process of its own in Perfetto."""
    files, events = {each.case: each.profile_file for each in reversed(result.replicates) if each.profile_file}, []
    for pid, index in enumerate(sorted(files), 1):
        events += [event | {"pid": pid} for event in read_events(files[index])]
        events.append(
            {
                "cat": "Session",
                "name": "process_name",
                "ph": "M",
                "pid": pid,
                "tid": 0,
                "ts": 0,
                "args": {"name": ascii(result.plan.cases[index].label)},
            }
        )
    write_whole(path, msgspec.json.encode(events))


def profile(
    *models: Source | Sequence[Source],
    vary: Any = None,
    trace: str | os.PathLike[str] | None = None,
    watcher: Watcher | None = None,
    **options: Any,
) -> Result:
    """Times one model by operator, module and node, or finds the difference between two models or settings."""
    sources, chosen = sources_of(models), Options.read(options).closed_loop()
    varied, study = varying.axes(vary, chosen), chosen.study("profile", sources)
    study.command += varying.as_words(vary)
    settings = [each.closed_loop() for _, each in varying.combinations(varied, chosen)]
    if len(sources) * len(settings) > 4 or varying.machines(vary) or any(each.traffic.callers > 1 for each in settings):
        raise UsageError("A profile takes up to four cases, on this machine, each with one caller.")
    if trace:
        refuse_models([Path(trace)])
        check_writable(Path(trace))
    with scratch_folder() as scratch:
        preparer = Preparer(scratch, watcher)
        found = entries(preparer, sources, varied, chosen)
        cases, series = (
            cases_on_shared_inputs(preparer, found),
            Series(preparer, chosen.stopping.max_time, chosen.inputs.seed, map, watcher),
        )
        refuse_overwriting([Path(trace)] if trace else [], [file for case in cases for file in case.source_files()])
        profiled = [
            _helper(case, index, "profiled", profile_prefix=str(scratch / f"trace{index}"), read_profile=True)
            for index, case in enumerate(cases)
        ]
        probe = series.step(profiled, replace(chosen.stopping, runs=1, duration=None, rounds=1, warmup_runs=0))
        if probe.failed or series.interrupted:
            probe.plan.cases, study.interrupted = cases, series.interrupted
            return concluded(merged([probe], chosen.stopping, study))
        stopping = _size(probe, chosen.stopping, series.left_s)
        steps = [series.step([*cases, *profiled], stopping, Study())]
        for index, (case, entry) in enumerate(zip(cases, found, strict=True)):
            if not series.interrupted and not case.session.flush_denormals and case.session.provider == "cpu":
                steps += _denormals(series, case, index, stopping)
            if not series.interrupted and any(
                node.operations for each in probe.by_case()[index] for node in each.nodes
            ):
                steps.append(
                    series.step(
                        [_reference(preparer, scratch, case, index, entry.options)],
                        replace(stopping, runs=6, rounds=1, warmup_runs=1),
                    )
                )
        if trace:
            _write_trace(Path(trace), steps[0])
    study.pairs, study.interrupted = [(0, index) for index in range(1, len(cases))], series.interrupted
    return concluded(merged(steps, chosen.stopping, study))
