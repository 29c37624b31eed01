"""Where does the time go? A short profiled pass, interleaved with an unprofiled one."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

import msgspec
from msgspec.structs import replace

from ortperf.analysis.profile.traces import read_events
from ortperf.analysis.timing.samples import median_s
from ortperf.engine.watcher import Watcher
from ortperf.errors import UsageError
from ortperf.planning.cases import case_specs, cases_on_shared_inputs
from ortperf.planning.context import Context
from ortperf.planning.generations import GenerationMaker
from ortperf.planning.profiling import helper_steps, measure_denormals, profiled_twin, why_not_profiled
from ortperf.planning.step import Step
from ortperf.planning.vary import case_count
from ortperf.schema import limits
from ortperf.schema.aliases import ModelSource, PathLike, Vary
from ortperf.schema.keywords import ProfileKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case, Study
from ortperf.studies.call import run_study
from ortperf.studies.catalog import PROFILE
from ortperf.studies.result import Result
from ortperf.units import duration

_PHASES = ("prefill", "decode")
_MOST_EVENTS = 25_000  # In one process. The runtime stops at a million, by when it holds gigabytes.
_ALL_RUNS_PER_TIMED_RUN = 2.5  # The profiler also records the warm-up, and the untimed run before each turn.
_MOST_RUNS_IN_ROUND = 300
_FEWEST_RUNS_IN_ROUND = 3
_TIMED_SHARE_OF_LIMIT = 1 / 50  # For one round, as in `run`.
_WARMUP_SHARE = 0.25  # Of a round's timed runs.
_MOST_ROUNDS_ALONE = 3  # Shares hardly vary between processes,
_MOST_ROUNDS_COMPARED = 5  # but a difference needs an interval.
_LOADS_PER_ROUND = 3  # A round costs about this many trial runs: two processes load, and one writes its profile.
_HELPERS_S = 1.0  # For each Case, to measure the ceilings.
_TOLERATED_OVERRUN = 1.25
_PROFILE_READING_S = 0.6  # For each Case and round.


def profile(
    *models: ModelSource | Sequence[ModelSource],
    vary: Vary | None = None,
    trace: PathLike | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[ProfileKeywords],
) -> Result:
    """Times one model by operator, module and node, or finds the difference between two models or settings.

    `trace` names a file for the runtime's whole trace, which Perfetto opens. With `prompt`, a language model's
    prefill and decode are profiled apart.
    """
    return run_study(PROFILE, models, {"vary": vary, "trace": trace, **options}, watcher)


def _phase_cases(context: Context) -> list[Case]:
    """For each generation, a Case that reads the prompt, and one that repeats the next step on the real cache."""
    context.options.sequence.tokens = len(_PHASES)
    cases = []
    for case in GenerationMaker(context, has_one_prompt=True).cases():
        script = case.workload.script
        assert script
        *prefill, decode = script.phases
        in_place_writes = {name: slot for name, slot in decode.writes.items() if slot in script.in_place}
        # The other state goes to slots that nothing reads, so that every run is the same step.
        writes = {name: f"unread/{slot}" for name, slot in decode.writes.items()} | in_place_writes
        scripts = [
            replace(script, phases=prefill),
            replace(script, setup=prefill, phases=[replace(decode, writes=writes)], restarts=False),
        ]
        for name, phase_script in zip(_PHASES, scripts, strict=True):
            workload = replace(case.workload, script=phase_script, generation=None, hop_s=None)
            cases.append(
                replace(case, label=f"{case.label} {name}", workload=workload, settings=case.settings | {"phase": name})
            )
    return cases


def _round_s(trial: Step) -> float:
    trial_s = sum(replicate.round_ns for replicate in trial.replicates) / 1e9
    return _LOADS_PER_ROUND * trial_s + _PROFILE_READING_S * len(trial.replicates)


def _affordable_rounds(trial: Step, left_s: float) -> int:
    """The test for denormals costs about half a round."""
    cases = len(trial.replicates)
    most = _MOST_ROUNDS_ALONE if cases == 1 else _MOST_ROUNDS_COMPARED
    return max(1, min(most, int((left_s - _HELPERS_S * cases) / _round_s(trial) - 1 / 2)))


def _runs_in_round(trial: Step, asked: Stopping, rounds: int) -> int:
    """As many as were asked for, within the budget of events."""
    if asked.runs:
        wanted = asked.runs / rounds
    else:
        seconds = asked.duration / rounds if asked.duration else _TIMED_SHARE_OF_LIMIT * asked.max_time
        slowest_s = max(median_s(replicate.blocks) for replicate in trial.replicates)
        wanted = max(seconds / slowest_s, _FEWEST_RUNS_IN_ROUND)
    events_in_run = max(sum(node.calls for node in replicate.nodes) for replicate in trial.replicates)
    affordable = _MOST_EVENTS / max(1, events_in_run) / _ALL_RUNS_PER_TIMED_RUN
    return max(1, int(min(wanted, affordable, _MOST_RUNS_IN_ROUND)))


def _profile_stopping(trial: Step, asked: Stopping, left_s: float) -> Stopping:
    """`trial` has one profiled run of each Case."""
    rounds = _affordable_rounds(trial, left_s)
    runs_in_round = _runs_in_round(trial, asked, rounds)
    runs = runs_in_round * rounds
    warmup_runs = max(1, int(_WARMUP_SHARE * runs_in_round))
    return replace(asked, runs=min(runs, asked.runs or runs), duration=None, rounds=rounds, warmup_runs=warmup_runs)


def _write_trace(context: Context, path: Path, result: Step) -> None:
    """Each Case's first profiled process, as a process of its own in Perfetto."""
    first_files = {one.case: one.profile_file for one in reversed(result.replicates) if one.profile_file}
    events: list[object] = []
    for process_id, index in enumerate(sorted(first_files), 1):
        events += [event | {"pid": process_id} for event in read_events(first_files[index])]
        name = {"name": ascii(result.plan.cases[index].label)}
        events.append(
            {"cat": "Session", "name": "process_name", "ph": "M", "pid": process_id, "tid": 0, "ts": 0, "args": name}
        )
    context.guard.write(path, msgspec.json.encode(events))


def measure_study(context: Context) -> Measurement:
    options = context.options
    if case_count(options, len(context.sources)) > limits.PROFILED:
        raise UsageError(f"A profile takes up to {limits.PROFILED} cases, from models and --vary.")
    if options.study.trace:
        context.guard.reserve("--trace", Path(options.study.trace))
    by_phase = "prompt" in options.given or "prompt" in options.study.vary
    if by_phase:
        cases = _phase_cases(context)
    else:
        cases = cases_on_shared_inputs(context.preparer, case_specs(context.models, options))
    phases = len(_PHASES) if by_phase else 1
    pairs = [(index % phases, index) for index in range(phases, len(cases))]
    if notes := list(filter(None, (why_not_profiled(context, case) for case in cases))):
        context.study.notes += notes
        context.study.pairs = pairs
        return context.measure(context.plan(cases, interleaved=True), spent_s=context.budget.spent_s)
    profiled = [profiled_twin(context, case, index) for index, case in enumerate(cases)]

    one_run = replace(options.stopping, runs=1, duration=None, rounds=1, warmup_runs=0)
    trial = context.step(profiled, one_run, outputs="none")
    if trial.failed or context.has_stopped:
        trial.plan.cases = cases
        return context.merge([trial])

    least_s = context.budget.spent_s + _round_s(trial) + _HELPERS_S * len(cases)
    if least_s > _TOLERATED_OVERRUN * context.budget.limit_s:
        context.watcher.announce(f"The shortest profile takes about {duration(least_s)}, and so passes the time limit.")
    stopping = _profile_stopping(trial, options.stopping, context.budget.left_s)
    context.study.pairs = pairs
    study = Study(pairs=context.study.pairs, check_outputs=context.study.check_outputs)
    steps = [context.step([*cases, *profiled], stopping, study, interleaved=True)]
    with context.keeping_work():
        for index, (case, trial_rounds) in enumerate(zip(cases, trial.by_case(), strict=True)):
            if not context.has_stopped and (denormals := measure_denormals(context, case, index, stopping)):
                steps.append(denormals)
            for step in helper_steps(context, case, profiled[index], trial_rounds[0], stopping):
                steps.append(step)
    if options.study.trace:
        with context.keeping_work():
            _write_trace(context, Path(options.study.trace), steps[0])
    return context.merge(steps)
