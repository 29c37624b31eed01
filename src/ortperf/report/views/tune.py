"""The report of a tuning, with its settings ready to paste."""

import shlex
from collections.abc import Iterator

from msgspec.structs import replace

from ortperf.paths import imports_for, path_expression
from ortperf.report import phrases
from ortperf.report.document import Chart, Document, Table
from ortperf.report.views.compare import comparison_table
from ortperf.report.views.sweep import case_table
from ortperf.runtime.native_session import config_entries
from ortperf.runtime.providers import PROVIDERS, captures_graph
from ortperf.schema import figures
from ortperf.schema.declaration import as_flags
from ortperf.schema.figures import change
from ortperf.schema.measurement import Measurement
from ortperf.schema.metrics import METRICS
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import SEARCH, Case, Study
from ortperf.schema.summary import Summary
from ortperf.units import figure, plural

# The names that onnxruntime's Python package has for the levels other than its default.
_OPTIMISATION_LEVELS = {
    "none": "ORT_DISABLE_ALL",
    "basic": "ORT_ENABLE_BASIC",
    "extended": "ORT_ENABLE_EXTENDED",
    "layout": "ORT_ENABLE_LAYOUT",
}
# These rows of a comparison's table say little about two settings of one model.
_ROWS_LEFT_OUT = ("file size", "first run", "error / largest value", "cosine")
_COST_METRICS = ("busy_cores", "cpu_per_run_s")


def flags(case: Case) -> str:
    """The Case's settings as ortperf's flags."""
    sizes = [word for key, size in case.input_options.dims.items() for word in ("--dim", f"{key}={size}")]
    return shlex.join([*as_flags(case.session), *as_flags(case.traffic), *sizes])


def _option_statements(session: SessionOptions) -> Iterator[str]:
    if session.threads:
        yield f"options.intra_op_num_threads = {session.threads}"
    if session.inter_threads:
        yield f"options.inter_op_num_threads = {session.inter_threads}"
    if session.parallel:
        yield "options.execution_mode = ort.ExecutionMode.ORT_PARALLEL"
    if level := _OPTIMISATION_LEVELS.get(session.opt_level):
        yield f"options.graph_optimization_level = ort.GraphOptimizationLevel.{level}"
    if session.no_arena:
        yield "options.enable_cpu_mem_arena = False"
    if session.no_memory_pattern:
        yield "options.enable_mem_pattern = False"
    for key, value in config_entries(session).items():
        yield f"options.add_session_config_entry({key!r}, {value!r})"
    if session.flush_denormals:
        yield "# That entry reaches the calling thread only if that thread makes the process's first session."
    for dimension, size in session.fixed_dims.items():
        yield f"options.add_free_dimension_override_by_name({dimension!r}, {size})"
    for denotation, size in session.fixed_denotations.items():
        yield f"options.add_free_dimension_override_by_denotation({denotation!r}, {size})"
    for library in session.custom_ops:
        yield f"options.register_custom_ops_library({path_expression(library)})"


def _session_statements(session: SessionOptions, model_path: str) -> Iterator[str]:
    """A plug-in provider is chosen by its device, and a built-in one by its name."""
    provider = PROVIDERS[session.provider].runtime_name if session.provider in PROVIDERS else session.provider
    if not session.plugins:
        entries = [(provider, session.provider_options) if session.provider_options else provider]
        if session.provider == "tensorrt":  # CUDA takes the nodes that it leaves.
            entries.append(
                (PROVIDERS["cuda"].runtime_name, {"device_id": session.provider_options.get("device_id", "0")})
            )
        yield f"session = ort.InferenceSession({path_expression(model_path)}, options, providers={entries!r})"
        return
    for name, library in session.plugins.items():
        yield f"ort.register_execution_provider_library({name!r}, {path_expression(library)})"
    if session.devices:
        yield f"devices = [ort.get_ep_devices()[index] for index in {session.devices!r}]"
    else:
        yield f"devices = [device for device in ort.get_ep_devices() if device.ep_name == {provider!r}][:1]"
    yield f"options.add_provider_for_devices(devices, {session.provider_options!r})"
    yield f"session = ort.InferenceSession({path_expression(model_path)}, options)"


def python_snippet(case: Case) -> str:
    """A program that makes a session with the Case's settings, in onnxruntime's own Python package."""
    statements = [*_option_statements(case.session), *_session_statements(case.session, case.model.path)]
    lines = [*imports_for(statements), "import onnxruntime as ort", "", "options = ort.SessionOptions()", *statements]
    if case.session.run_config:
        lines.append("run_options = ort.RunOptions()  # Give these to session.run.")
        lines += [f"run_options.add_run_config_entry{entry!r}" for entry in case.session.run_config.items()]
    if case.session.io_binding:
        lines.append("# Bind inputs and outputs with session.io_binding(), and call session.run_with_iobinding.")
    if case.traffic.processes > 1:
        lines.append(f"# Do this in each of {case.traffic.processes} processes.")
    if (case.workload.batch or 1) > 1:
        lines.append(f"# Give each run a batch of {case.workload.batch}.")
    if case.traffic.callers > 1:
        lines.append(f"# Call session.run from {case.traffic.callers} threads.")
    return "\n".join(lines)


def _as_measured(measurement: Measurement, index: int) -> Case:
    """The threads may have come from a CPU quota or the environment, which another program would not follow."""
    case = measurement.plan.cases[index]
    replicate = measurement.by_case()[index][0]
    if case.session.threads is None and replicate.threads != replicate.machine.default_threads:
        return replace(case, session=replace(case.session, threads=replicate.threads))
    return case


def _binding_demands(case: Case) -> str:
    text = (
        "That needs IO binding: your code must keep the inputs and outputs on the device, "
        "and any copies to and from it cost extra."
    )
    if captures_graph(case.session):
        text += " A captured graph also needs fixed shapes, the same buffers in every run, and one caller."
    return text


def _advice(study: Study, summary: Summary, challenger: int) -> str:
    """The opening tells of a search that is undecided."""
    if not summary.search or summary.search.outcome != "pass" or summary.outcome == "incomplete":
        return "Until a setting is confirmed, keep the default."
    comparison = summary.comparison_of(challenger)
    label = summary.cases[challenger].label
    match summary.best_reason:
        case None:
            return "No setting can be recommended."
        case "challenger-faster":
            assert comparison and comparison.ratio
            measure = (
                f", in {'items' if summary.cases[challenger].items_per_s else 'runs'} a second"
                if study.goal == "throughput"
                else ""
            )
            return f"Use {label}: it is {change(comparison.ratio)} than the default{measure}."
        case "default-unusable" if study.objective:
            return f"Use {label}: the default does not meet {study.objective}."
        case "default-unusable":
            return f"Use {label}: the default failed."
        case _ if comparison and summary.cases[challenger].settings == summary.cases[comparison.base].settings:
            return "The default is fine."  # The search found no challenger, so the default stood against itself.
        case "challenger-differs":
            return f"The default is fine: the best other setting, {label}, changes the outputs."
        case "challenger-not-better":
            return f"The default is fine: the best other setting, {label}, is not shown to be over 1% better."


def _confirmation_table(measurement: Measurement, summary: Summary, indexes: list[int]) -> Table:
    cases = [summary.cases[index] for index in indexes]
    table = comparison_table(measurement, summary, indexes)
    table.rows = [row for row in table.rows if row[0] not in _ROWS_LEFT_OUT]
    table.rows.append(["runs a second", *(figures.with_error(case.throughput_per_s, figure) for case in cases)])
    for name in _COST_METRICS:
        metric = METRICS[name]
        cells = [figures.value(metric.of(case), figures.FORMATTERS[metric.unit]) for case in cases]
        table.rows.append([metric.label, *cells])
    return table


def document(measurement: Measurement, summary: Summary, roomy: bool) -> Document:
    plan = measurement.plan
    model = plan.cases[0].model  # All the Cases have the same one.
    trials = plan.with_role(SEARCH)
    report = Document(
        f"Tuning {model.source} for {plan.study.goal}",
        facts=[("Search", f"{plural(len(trials), 'setting')} tried"), *phrases.setting_facts(measurement, summary)],
    )
    default = plan.index_of("default")
    challenger = plan.index_of("challenger")
    if default is None or challenger is None:
        report.conclusions = ["Nothing was confirmed. These are quick trials."]
        report.tables = [case_table(measurement, summary)]
        return report
    report.conclusions = [_advice(plan.study, summary, challenger)]
    report.tables = [_confirmation_table(measurement, summary, [default, challenger])]
    if summary.best is not None:
        best = _as_measured(measurement, summary.best)
        if best.session.io_binding and not plan.cases[default].session.io_binding:
            report.conclusions.append(_binding_demands(best))
        report.code = [
            (title, code) for title, code in (("Flags", flags(best)), ("Python", python_snippet(best))) if code
        ]
    return report


def charts(measurement: Measurement, summary: Summary) -> list[Chart | None]:
    from ortperf.report.charts.dots import ratio_chart, trial_chart

    plan = measurement.plan
    trials = [summary.cases[index] for index in plan.with_role(SEARCH)]
    return [
        ratio_chart(summary, plan.study.fail_above) if summary.comparisons else None,
        trial_chart(trials, by_throughput=plan.study.goal == "throughput"),
    ]
