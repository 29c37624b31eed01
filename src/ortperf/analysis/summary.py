"""A Measurement's whole Summary."""

from collections.abc import Iterator

from ortperf.analysis import checks
from ortperf.analysis.budgets import budget_check, judge_budget
from ortperf.analysis.diagnoses import timing as findings
from ortperf.analysis.diagnoses.model import RULES, ModelEvidence, different_fusions
from ortperf.analysis.diagnoses.timing import Evidence, Rule
from ortperf.analysis.identity import case_keys
from ortperf.analysis.outcome import outcome_of, worst_first
from ortperf.analysis.profile.shares import add_profiles
from ortperf.analysis.timing.cases import summarise_case
from ortperf.analysis.timing.chain import add_stages
from ortperf.analysis.timing.comparisons import add_comparisons
from ortperf.analysis.timing.open_loop import add_load, objective_check
from ortperf.analysis.timing.rounds import timed_rounds
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.schema.summary import Check, Finding, FindingCode, Summary
from ortperf.studies.optimize.conclude import judge_candidates
from ortperf.studies.sweep.conclude import add_sweep
from ortperf.studies.tune import conclude as decisions
from ortperf.units import plural

_NOTICED_STRETCH = 1.2  # A measurement may pass its limit by a little without having been stretched.


def _thread_note(seen: Evidence) -> str | None:
    machine = seen.rounds[0].machine
    if seen.case.session.threads is not None or machine.usable_cpus >= machine.logical_cpus:
        return None
    cause = "affinity mask" if machine.usable_cpus == machine.allowed_cpus else "CPU quota"
    return (
        f"Using {plural(seen.rounds[0].threads or 1, 'thread')}: the {cause} allows {machine.usable_cpus} of "
        f"{machine.logical_cpus} CPUs. ONNX Runtime's own default ignores that limit, so set the threads where you "
        "deploy too."
    )


def _was_stretched(seen: Evidence) -> bool:
    stopping = seen.plan.stopping
    if not stopping.stretch_to or stopping.runs or stopping.duration:
        return False
    spent_s = sum(replicate.round_ns - replicate.check_ns for replicate in seen.rounds) / 1e9
    return len(seen.rounds) > 1 and spent_s > _NOTICED_STRETCH * stopping.max_time


def _single_step_note(seen: Evidence) -> str | None:
    workload = seen.case.workload
    if not workload.state or workload.script:
        return None
    fed = {pair.input for pair in workload.state}
    takes_tokens = any(
        name not in fed and "int" in info.dtype and len(info.shape) == 2 for name, info in workload.inputs.items()
    )
    if not takes_tokens:
        return "This model carries state, and this timed one step on a made-up state. 'ortperf stream' feeds it back."
    better = (
        "--prompt 128 profiles prefill and decode"
        if seen.plan.study.kind == "profile"
        else "'ortperf generate' times whole generations"
    )
    is_cache_empty = any(0 in workload.inputs[name].shape for name in fed)
    step = "the reading of a prompt" if is_cache_empty else "one step on a made-up cache"
    return f"This model is a decoder, and this timed {step}. {better}."


def _notes(seen: Evidence) -> Iterator[str]:
    if note := _thread_note(seen):
        yield note
    if _was_stretched(seen):
        yield (
            f"The default time limit of {seen.plan.stopping.max_time:g} s was stretched, since it is too short for a "
            "usable interval here. For a firm limit, give --max-time."
        )
    generation = seen.case.workload.generation
    if generation and generation.verified is None:
        yield f"The loop of {seen.case.label} could not be proved: the model gives nothing to check its steps against."
    if seen.case.measures_energy and not (seen.summary.device and seen.summary.device.energy_j):
        yield "--energy needs a provider on an NVIDIA GPU that counts its energy, so there is no figure for it."
    if error := seen.inspected.check_error:
        yield f"The outputs of {seen.case.label} could not all be checked, but its timings stand. {error}"
    if seen.summary.data_sets.timed is None:
        yield "This result was saved before samples named their data set, so its sets may not have been timed evenly."


def _rules(plan: Plan, index: int) -> dict[FindingCode, Rule]:
    """The rules that suit a Case, by the code of their finding."""
    case = plan.cases[index]
    if not case.is_main or case.treatment:
        return {}
    rules = dict(findings.RULES)
    left_out: list[FindingCode] = []
    if case.traffic.rate:  # Queueing scatters an open loop's rounds, whatever the machine does.
        rules["noisy-machine"] = findings.busy_machine
        left_out += ["drift"]
    if case.workload.generation:  # Its tail is that of its tokens.
        left_out += ["few-samples"]
    if plan.study.objective or plan.study.kind == "check":  # These answer whether a limit is met.
        left_out += ["few-samples", "imprecise"]
    if any(index in pair for pair in plan.study.pairs):
        # A comparison answers with its ratio, which pairing protects from what troubles a lone Case's median.
        left_out += ["few-samples", "imprecise", "drift"]
        first_base, _ = plan.study.pairs[0]
        if index != first_base:  # The Cases share a machine, so one finding about it is enough.
            left_out += ["noisy-machine"]
    # A profile's rounds are few and short on purpose. One that stopped early has no helpers, so no role shows it.
    if plan.study.kind == "profile":
        rules["noisy-machine"] = findings.busy_machine
        left_out += ["few-samples", "imprecise", "drift"]
    return {code: rule for code, rule in rules.items() if code not in left_out}


def _add_diagnoses(measurement: Measurement, summary: Summary) -> None:
    """They come after the profiles, whose shares they use. A candidate's troubles are not the user's."""
    evidence_by_case = {
        index: ModelEvidence(case, summary.cases[index], rounds)
        for index, (case, replicates) in enumerate(zip(measurement.plan.cases, measurement.by_case(), strict=True))
        if case.is_main and not case.treatment and (rounds := timed_rounds(replicates))
    }
    found = [
        Finding(code=code, message=message, case=index)
        for index, seen in evidence_by_case.items()
        for code, rule in RULES.items()
        if (message := rule(seen))
    ]
    summary.findings[:0] = found
    for comparison in summary.comparisons:
        sides = [evidence_by_case[index] for index in (comparison.base, comparison.case) if index in evidence_by_case]
        if len(sides) == 2 and (note := different_fusions(*sides)):
            summary.notes.append(note)


def _common_commit(plan: Plan) -> str | None:
    commits = {case.model.commit for case in plan.cases} - {None}
    return commits.pop() if len(commits) == 1 else None


def _judged_cases(plan: Plan, summary: Summary) -> list[int]:
    """A study that searches is judged on what it recommends."""
    if plan.study.kind in ("tune", "optimize") or (plan.study.objective and summary.best is not None):
        return [summary.best or 0]
    return [index for index, case in enumerate(plan.cases) if case.role == "measured"]


def _cases_that_must_run(plan: Plan, summary: Summary) -> list[int]:
    """A sweep or a tuning expects some failures."""
    if plan.study.kind == "optimize":
        return [0]
    indexes = [index for index, case in enumerate(plan.cases) if case.is_main] or list(range(len(summary.cases)))
    has_some_result = any(summary.cases[index].status == "ok" for index in indexes)
    return [] if plan.study.kind in ("sweep", "tune") and has_some_result else indexes


def _version_checks(plan: Plan) -> Iterator[Check]:
    for index, case in enumerate(plan.cases):
        if case.old_version == "unknown":
            advice = 'Name the file to compare with: baseline = "old.onnx".'
            message = f"{case.label} cannot be compared, since its model {case.standing}. {advice}"
            yield Check(
                kind="speed",
                outcome="undecided",
                case=index,
                asked="the model",
                measured=case.standing,
                message=message,
            )
    yield Check(kind="runs", outcome="pass", asked="every benchmark runs", message="every benchmark ran.")


def _checks(measurement: Measurement, summary: Summary, judged: list[int]) -> Iterator[Check]:
    plan = measurement.plan
    kind = plan.study.kind
    measured = [index for index, case in enumerate(plan.cases) if case.role == "measured"]
    yield from checks.ending_checks(measurement)
    yield from checks.failure_checks(measurement, summary, _cases_that_must_run(plan, summary))
    if kind == "tune":
        # Its default tolerance rules a setting out. Only one that the user gave must be shown to hold.
        is_asked = plan.study.check_outputs or plan.cases[0].workload.expected_file
        yield from checks.output_checks(measurement, summary, judged if is_asked and summary.best is not None else [])
    elif kind != "optimize":
        yield from checks.output_checks(measurement, summary, measured)
    yield from checks.speed_checks(plan, summary, measured)
    yield from (budget_check(result, summary) for result in summary.budgets)
    if plan.study.objective:
        tried = [index for index, case in enumerate(plan.cases) if case.is_main and case.role != "back-to-back"]
        yield objective_check(plan.study.objective, plan, summary, tried)
    if kind == "tune":
        yield decisions.tuning_check(measurement, summary)
    if kind == "check":
        yield from _version_checks(plan)


def summarise(measurement: Measurement) -> Summary:
    plan = measurement.plan
    summary = Summary(cases=[], date=plan.study.started_at or None, commit=_common_commit(plan))
    keys = case_keys(plan.cases)
    for index, (case, replicates) in enumerate(zip(plan.cases, measurement.by_case(), strict=True)):
        summary.cases.append(summarise_case(case, keys[index], replicates))
        summary.notes += case.workload.notes
        if rounds := timed_rounds(replicates):
            seen = Evidence(plan, case, rounds, summary.cases[index])
            if note := _single_step_note(seen):  # It changes what every figure means, so it comes first.
                summary.notes.insert(0, note)
            summary.notes += _notes(seen)
            for code, rule in _rules(plan, index).items():
                if message := rule(seen):
                    minor = code == "imprecise" and findings.is_precise_enough_to_read(seen)
                    summary.findings.append(Finding(code=code, message=message, case=index, minor=minor))
    summary.notes += plan.study.notes
    if plan.study.cannot_repeat:
        summary.notes.append(plan.study.cannot_repeat)
    add_comparisons(measurement, summary)
    add_load(measurement, summary)
    add_stages(measurement, summary)
    all_cases = summary.cases
    add_profiles(measurement, summary)
    _add_diagnoses(measurement, summary)
    search = [judge_candidates(measurement, summary, all_cases)] if plan.study.kind == "optimize" else []
    decisions.choose_tuned_setting(measurement, summary)
    decisions.find_fastest_and_slowest(plan, summary)
    add_sweep(plan, summary)
    judged = _judged_cases(plan, summary)
    summary.budgets = [
        judge_budget(budget, plan, summary, index) for index in judged for budget in plan.cases[index].budgets
    ]
    summary.checks = worst_first([*_checks(measurement, summary, judged), *search])
    summary.outcome = outcome_of(summary.checks)
    summary.gate = checks.overall_gate(plan, summary)
    while summary.cases and plan.cases[len(summary.cases) - 1].role in ("stage", "sleeping"):
        summary.cases.pop()
    if plan.study.interrupted:
        summary.notes.append("Interrupted: this is what had been measured by then.")
    elif plan.study.unfinished:
        summary.notes.append("Unfinished: this was saved while the sweep ran. Repeat its command with --resume.")
    summary.notes = list(dict.fromkeys(summary.notes))
    return summary
