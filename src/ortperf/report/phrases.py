"""Estimates and settings as short texts."""

import math
import re
from collections.abc import Mapping, Sequence

from ortperf.report.document import Fact
from ortperf.schema import figures
from ortperf.schema.budgets import Objective
from ortperf.schema.case_summary import CaseSummary, Device
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case
from ortperf.schema.summary import Summary
from ortperf.schema.target import LOCAL
from ortperf.units import byte_size, families, plural, shape_range_text, shape_text, some_of

_USUAL_CONFIDENCE = 0.95
_INPUTS_LISTED = 6
_COMMIT_DIGITS = 10
_DEVICE_CASES_LISTED = 4  # A sweep has the rest in its CSV.
_NUMBER = re.compile(r"-?\d+(\.\d+)?(e[-+]\d+)?")


def listing(texts: Sequence[str], most: int) -> str:
    """Such as 'a; b; and 3 more'."""
    listed = "; ".join(texts[:most])
    return f"{listed}; and {len(texts) - most} more" if len(texts) > most else listed


def label_without(case: CaseSummary, keys: Sequence[str]) -> str:
    """The Case's label without these settings."""
    label = case.label
    for key in keys:
        label = label.replace(f"{key}={case.settings[key]}", "", 1)
    return " ".join(label.split())


def confidence(summary: Summary) -> str:
    """That of the ratios' intervals, such as '95%' or '97.5%'."""
    level = max((comparison.confidence for comparison in summary.comparisons), default=_USUAL_CONFIDENCE)
    return f"{100 * level:.4g}%"


def with_families(cells_by_name: Mapping[str, list[str]]) -> list[list[str]]:
    """Rows that begin with a name. Numbered names whose cells agree share one row, such as 'past.*.key (30)'."""
    names_by_cells: dict[tuple[str, ...], list[str]] = {}
    for name, cells in cells_by_name.items():
        names_by_cells.setdefault(tuple(cells), []).append(name)
    labels = {
        members[0]: pattern if len(members) == 1 else f"{pattern} ({len(members)})"
        for names in names_by_cells.values()
        for pattern, members in families(names).items()
    }
    return [[labels[name], *cells] for name, cells in cells_by_name.items() if name in labels]


def dateline(summary: Summary) -> str:
    """When the study began, and at which commit."""
    if not summary.date:
        return ""
    minute = summary.date[: len("2000-01-01T00:00")].replace("T", " ")
    commit = f", at commit {summary.commit[:_COMMIT_DIGITS]}" if summary.commit else ""
    return f"{minute} UTC{commit}"


def _input_shape(case: CaseSummary, name: str) -> str:
    if name in case.shape_ranges:
        return shape_range_text(case.shape_ranges[name].smallest, case.shape_ranges[name].largest)
    return shape_text(case.inputs[name].shape)


def _input_text(case: CaseSummary, name: str) -> str:
    """A single number often steers the work, so its value is shown, unless it differs between the data sets."""
    info = case.inputs[name]
    is_one_number = math.prod(info.shape) == 1 and len(info.shape) < 2 and _NUMBER.fullmatch(info.values)
    shows_value = is_one_number and (case.data_sets.count == 1 or not info.is_given)
    return f"{info.dtype}{_input_shape(case, name)}" + (f" = {info.values}" if shows_value else "")


def _inputs(case: CaseSummary) -> str:
    rows = with_families({name: [_input_text(case, name)] for name in case.inputs})
    return listing([" ".join(row) for row in rows], _INPUTS_LISTED) or "none"


def _data_sets(case: CaseSummary) -> str:
    """Empty for a single data set."""
    sets = case.data_sets
    if case.all_sets == 1:
        return ""
    if sets.timed is None:
        return f"{sets.count:,} sets"
    return f"{some_of(sets.timed, case.all_sets, 'set')} timed"


def _runtime(planned: Case, case: CaseSummary, with_nodes: bool) -> str:
    parts = [f"ONNX Runtime {case.runtime_version}", plural(case.threads or 0, "thread")]
    if planned.traffic.callers > 1:
        parts.append(f"{planned.traffic.callers} callers")
    if planned.traffic.processes > 1:
        parts.append(f"in each of {planned.traffic.processes} processes")
    if with_nodes:
        parts += [f"{plural(count, 'node')} on {provider}" for provider, count in case.nodes_by_provider.items()]
    return ", ".join(parts)


def _machine_facts(measurement: Measurement) -> list[Fact]:
    """One for each target. The machines of a cluster are left out if they differ."""
    texts: dict[str, set[str]] = {}
    for replicate in measurement.replicates:
        machine = replicate.machine
        emulation = f", emulated by {machine.emulator}" if machine.emulator else ""
        text = f"{machine.cpu}, {plural(machine.usable_cpus, 'usable CPU')}, {machine.system}{emulation}"
        texts.setdefault(measurement.plan.cases[replicate.case].session.target, set()).add(text)
    alike = {target: of_target.pop() for target, of_target in sorted(texts.items()) if len(of_target) == 1}
    return [("Machine", text if list(texts) == [LOCAL] else f"{target}: {text}") for target, text in alike.items()]


def _device_memory(device: Device) -> str:
    parts = {"needed": device.memory_bytes, "held by the arena": device.arena_bytes, "in all": device.process_bytes}
    return ", ".join(f"{byte_size(size.value)} {what}" for what, size in parts.items() if size)


def _device_energy(device: Device) -> str:
    if device.energy_j is None:
        return ""
    joules = figures.FORMATTERS["joules"]
    text = f"{joules(device.energy_j.value)} a run"
    if device.energy_per_token_j:
        text = f"{joules(device.energy_per_token_j)} a token, the prompt included"
    return f"{text}; the GPU idles at {figures.value(device.idle_power_w, figures.FORMATTERS['watts'])}"


def _device_facts(measurement: Measurement, summary: Summary) -> list[Fact]:
    """Each Case's own, labelled unless all the Cases agree."""
    gpus = {replicate.case: replicate.machine.gpu for replicate in measurement.replicates if replicate.blocks}
    labels: dict[Fact, list[str]] = {}
    for index, case in enumerate(summary.cases[:_DEVICE_CASES_LISTED]):
        if case.device:
            texts = {
                "Device": f"{gpus[index]}" + ("; float32 products use TF32" if case.device.uses_tf32 else ""),
                "On device": _device_memory(case.device),
                "Energy": _device_energy(case.device),
            }
            for fact in texts.items():
                labels.setdefault(fact, []).append(case.label)
    return [
        (name, text if name == "Device" or len(names) == len(summary.cases) else f"{', '.join(names)}: {text}")
        for (name, text), names in labels.items()
        if text
    ]


def setting_facts(measurement: Measurement, summary: Summary) -> list[Fact]:
    """What all the Cases have in common. A fact that differs between them is left out."""
    finished_cases = [case for case in summary.cases if case.status == "ok"]
    have_same_nodes = len({str(case.nodes_by_provider) for case in summary.cases}) == 1
    texts_by_name = {
        "Data": {_data_sets(case) for case in finished_cases},
        "Inputs": {_inputs(case) for case in finished_cases},
        "Runtime": {
            _runtime(measurement.plan.cases[index], case, have_same_nodes)
            for index, case in enumerate(summary.cases)
            if case.runtime_version and case.threads
        },
    }
    common = {name: texts.pop() for name, texts in texts_by_name.items() if len(texts) == 1}
    facts = [(name, text) for name, text in common.items() if text]
    return [*facts, *_machine_facts(measurement), *_device_facts(measurement, summary)]


def objective_outcome(case: CaseSummary, objective: Objective) -> str:
    """Whether a Case meets the objective or, if that is not known, why not."""
    if case.meets_slo is not None:
        return "yes" if case.meets_slo else "no"
    return "too few requests" if objective.metric.of(case) is None else "not shown"
