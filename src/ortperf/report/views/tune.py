"""The report of a tuning, with its settings ready to paste."""

import shlex

from ortperf.report import phrases
from ortperf.report.document import Document
from ortperf.report.views.compare import change, comparison_table
from ortperf.report.views.sweep import case_table
from ortperf.runtime.native_session import config_entries
from ortperf.runtime.providers import PROVIDERS
from ortperf.schema.declaration import as_flags
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Case
from ortperf.schema.summary import CaseSummary, Summary
from ortperf.units import duration, figure, plural

_LEVELS = {"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "layout": "ENABLE_LAYOUT"}


def flags(case: Case) -> str:
    return shlex.join([*as_flags(case.session), *as_flags(case.traffic)]) or "(none)"


def python(case: Case) -> str:
    session = case.session
    name = PROVIDERS[session.provider].runtime_name if session.provider in PROVIDERS else session.provider
    values = {
        "intra_op_num_threads": session.threads,
        "inter_op_num_threads": session.inter_threads,
        "execution_mode": session.parallel and "ort.ExecutionMode.ORT_PARALLEL",
        "graph_optimization_level": session.opt_level in _LEVELS
        and f"ort.GraphOptimizationLevel.ORT_{_LEVELS[session.opt_level]}",
        "enable_cpu_mem_arena": session.no_arena and "False",
        "enable_mem_pattern": session.no_memory_pattern and "False",
    }
    lines = ["import onnxruntime as ort", "", "options = ort.SessionOptions()"]
    lines += [f"options.{key} = {value}" for key, value in values.items() if value]
    lines += [f"options.add_session_config_entry({key!r}, {value!r})" for key, value in config_entries(session).items()]
    lines += [
        f"options.add_free_dimension_override_by_name({key!r}, {size})" for key, size in session.fixed_dims.items()
    ]
    lines += [f"options.register_custom_ops_library({library!r})" for library in session.custom_ops]
    lines += [
        f"ort.register_execution_provider_library({key!r}, {library!r})" for key, library in session.plugins.items()
    ]
    if session.plugins:
        lines += [
            f"devices = [each for each in ort.get_ep_devices() if each.ep_name == {name!r}]",
            f"options.add_provider_for_devices(devices[:1], {session.provider_options!r})",
        ]
    providers = (
        ""
        if session.plugins
        else f", providers=[{(name, session.provider_options) if session.provider_options else name!r}]"
    )
    lines.append(f"session = ort.InferenceSession({case.model.path!r}, options{providers})")
    return "\n".join(
        lines + ([f"# Call session.run from {case.traffic.callers} threads."] if case.traffic.callers > 1 else [])
    )


def _cpu_per_run(case: CaseSummary) -> str:
    return (
        duration(case.busy_cores.value / case.throughput_per_s.value)
        if case.busy_cores and case.throughput_per_s
        else "-"
    )


def _sentences(measurement: Measurement, summary: Summary) -> list[str]:
    study, ratio, challenger = measurement.plan.study, summary.comparisons[0].ratio, summary.cases[1]
    if summary.best is None:
        return [f"No setting tried meets {study.objective}." if study.objective else "The confirmation failed."]
    if summary.best == 0:
        why = "changes the outputs" if challenger.outputs == "differ" else "is not shown to be over 1% better"
        text = "The default is fine" + (
            f": the best other setting, {challenger.label}, {why}." if challenger.label != "default" else "."
        )
    elif ratio and ratio.high and ratio.high < 1:
        text = (
            f"Use {challenger.label}: it is {change(ratio)} than the "
            f"default{', in runs a second' * (study.goal == 'throughput')}."
        )
    else:
        text = f"Use {challenger.label}: the default " + (
            f"does not meet {study.objective}." if study.objective else "failed."
        )
    unsure = study.objective and summary.cases[summary.best].meets_slo is None
    return [
        text,
        *(
            [f"It seems to meet {study.objective}, but that is not shown: confirm it with 'ortperf load'."]
            if unsure
            else []
        ),
    ]


def tuning_document(measurement: Measurement, summary: Summary) -> Document:
    plan = measurement.plan
    document = Document(f"Tuning {plan.cases[0].model.source} for {plan.study.goal}")
    tried = plural(sum(case.stage == "search" for case in plan.cases), "setting")
    document.facts = [("Search", f"{tried} tried"), *phrases.setting_facts(measurement, summary)]
    if not summary.comparisons:
        document.conclusions, document.tables = (
            ["Nothing was confirmed. These are quick trials."],
            [case_table(measurement, summary)],
        )
        return document
    table, pair = comparison_table(measurement, summary, [0, 1]), summary.cases[:2]
    table.rows = [row for row in table.rows if row[0] not in ("file size", "first run", "max rel error", "cosine")]
    table.rows += [
        ["runs a second", *(phrases.with_error(case.throughput_per_s, figure) for case in pair)],
        ["busy cores", *(phrases.value(case.busy_cores, "{:.2f}".format) for case in pair)],
        ["CPU time a run", *map(_cpu_per_run, pair)],
    ]
    document.conclusions, document.tables = _sentences(measurement, summary), [table]
    if summary.best is not None:
        document.code = [
            ("Flags", flags(plan.cases[summary.best])),
            ("Python", python(plan.cases[summary.best])),
        ]
    return document
