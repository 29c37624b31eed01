"""A Measurement's whole Summary."""

from ortperf.analysis import trust
from ortperf.analysis.figures import summarise_case
from ortperf.analysis.samples import timed
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.plan import Case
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


def _cpu_fallback(case: Case, first: Replicate) -> str | None:
    counts, provider = first.nodes_by_provider, case.session.provider
    on_cpu, total = counts.get("cpu", 0), sum(counts.values())
    if not on_cpu or (provider == "cpu" and on_cpu == total):
        return None
    if on_cpu == total:
        return f"The provider '{provider}' took none of the {total} nodes, so this is a CPU timing. Check its options."
    return f"{on_cpu} of {total} nodes ran on the CPU, not the provider. 'ortperf profile' shows which, and their cost."


def summarise(measurement: Measurement) -> Summary:
    plan, summary = measurement.plan, Summary(cases=[])
    for index, (case, replicates) in enumerate(zip(plan.cases, measurement.by_case(), strict=True)):
        summary.cases.append(summarise_case(case, replicates))
        summary.notes += case.workload.notes
        if rounds := timed(replicates):
            seen = trust.Evidence(plan, case, rounds, summary.cases[-1])
            summary.notes += _notes(seen)
            messages = {code: check(seen) for code, check in trust.CHECKS.items()}
            messages["cpu-fallback"] = _cpu_fallback(case, rounds[0])
            summary.findings += [
                Finding(code=code, message=text, case=index) for code, text in messages.items() if text
            ]
    if plan.study.interrupted:
        summary.notes.append("Interrupted: this is what had been measured by then.")
    summary.notes = list(dict.fromkeys(summary.notes))
    return summary
