"""A Measurement's whole Summary."""

from collections.abc import Callable

from ortperf.analysis import trust, workload
from ortperf.analysis.compare import add_comparisons
from ortperf.analysis.figures import summarise_case
from ortperf.analysis.load import add_load
from ortperf.analysis.operators import add_profiles
from ortperf.analysis.samples import timed
from ortperf.analysis.tuning import choose_best
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.schema.summary import Finding, Summary
from ortperf.schema.units import plural


def _notes(seen: trust.Evidence) -> list[str]:
    machine, threads = seen.rounds[0].machine, seen.rounds[0].threads or 1
    if seen.case.session.threads is not None or machine.usable_cpus >= machine.logical_cpus:
        return []
    cause = "affinity mask" if machine.usable_cpus == machine.allowed_cpus else "CPU quota"
    return [
        f"Using {plural(threads, 'thread')}: the {cause} allows {machine.usable_cpus} of {machine.logical_cpus} CPUs. "
        "ONNX Runtime's own default ignores that limit, so set the threads where you deploy too."
    ]


def _checks(plan: Plan, index: int) -> dict[str, Callable[[trust.Evidence], str | None]]:
    """A comparison answers with its ratio, which pairing protects from what troubles a lone Case's median."""
    if plan.cases[index].stage not in ("", "confirmation"):
        return {}
    # Queueing scatters an open loop's rounds, whatever the machine does.
    left_out = {"noisy-machine", "drift"} if plan.cases[index].traffic.rate else set[str]()
    left_out |= {"imprecise", "few-samples"} if plan.study.objective else set()
    if any(index in pair for pair in plan.study.pairs):
        left_out = {"few-samples", "imprecise", "drift"} | (
            {"noisy-machine"} if index != plan.study.pairs[0][0] else set()
        )
    if plan.study.kind == "profile":
        left_out = {"few-samples", "imprecise", "drift", "noisy-machine"}
    return {code: check for code, check in (workload.CHECKS | trust.CHECKS).items() if code not in left_out}


def summarise(measurement: Measurement) -> Summary:
    plan, summary = measurement.plan, Summary(cases=[])
    for index, (case, replicates) in enumerate(zip(plan.cases, measurement.by_case(), strict=True)):
        summary.cases.append(summarise_case(case, replicates))
        summary.notes += case.workload.notes
        if rounds := timed(replicates):
            seen = trust.Evidence(plan, case, rounds, summary.cases[-1])
            summary.notes += _notes(seen)
            messages = {code: check(seen) for code, check in _checks(plan, index).items()}
            summary.findings += [
                Finding(code=code, message=text, case=index) for code, text in messages.items() if text
            ]
    add_comparisons(measurement, summary)
    add_load(measurement, summary)
    if plan.study.kind == "profile":
        add_profiles(measurement, summary)
    if plan.study.kind == "tune":
        choose_best(measurement, summary)
    if plan.study.interrupted:
        summary.notes.append("Interrupted: this is what had been measured by then.")
    summary.notes = list(dict.fromkeys(summary.notes))
    return summary
