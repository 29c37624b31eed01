"""The drop-in command's study: one round in a worker that has already started, with every run kept in a spool file."""

from collections.abc import Iterable
from pathlib import Path

from ortperf.analysis import contention
from ortperf.analysis.rounds import run_count
from ortperf.engine.host import choose_threads, describe_machine
from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.interface import Runner
from ortperf.errors import InputError, unknown_name
from ortperf.inputs.files.test_folders import set_folders
from ortperf.model.load import Model
from ortperf.model.proto import denotations
from ortperf.planning.context import Context
from ortperf.report.text import print_message
from ortperf.runtime.ports import Port
from ortperf.schema.measurement import Measurement, Replicate
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.worker import protocol


def _warn_of_unknown(kind: str, given: Iterable[str], known: list[str]) -> None:
    for name in given:
        if name not in known:
            print_message(f"{unknown_name(kind, name, known)} That override has no effect.", "warning")


def _dimension_names(ports: list[Port]) -> list[str]:
    return [size for port in ports for size in port.shape or () if isinstance(size, str)]


def _check_overrides(model: Model, session: SessionOptions) -> None:
    """The runtime would accept a misspelt one in silence."""
    _warn_of_unknown("free dimension", session.fixed_dims, _dimension_names(model.inputs + model.outputs))
    _warn_of_unknown("denotation", session.fixed_denotations, list(denotations(model.proto)))


def prepare_case(context: Context, with_inputs: bool, describe_inputs: bool) -> Case:
    """Only a saved result needs `describe_inputs`."""
    options = context.options
    (model,) = context.models
    source = model.file.source
    _check_overrides(model, options.session)
    input_dimensions = {*_dimension_names(model.inputs), *denotations(model.proto)}
    options.inputs.dims = {name: size for name, size in options.inputs.dims.items() if name in input_dimensions}
    if not with_inputs:
        return context.preparer.case_without_inputs(model, options, source)
    if model.inputs and not options.inputs.generate and not set_folders(model):
        raise InputError(
            f"There is no test data beside {source}, such as test_data_set_0/input_0.pb. Pass -I to generate inputs."
        )
    may_be_plain = not (options.inputs.generate or options.inputs.dims or options.inputs.shape_sets or describe_inputs)
    workload = context.preparer.plain_workload(model) if may_be_plain else None
    return context.preparer.case(model, options, source, workload)


def measure_once(context: Context, case: Case, worker: Driver[Runner], spool: Path) -> Measurement:
    context.start_runner = lambda _: worker.runner
    return context.measure(context.plan([case]), spool=spool)


def load_once(context: Context, case: Case, worker: Driver[Runner]) -> Measurement:
    """Creates the session, and leaves it open in the worker."""
    started = worker.wait_until_started()
    loaded = worker.load([case.model.path], case.session)
    if case.session.profile_prefix:
        worker.ask(protocol.EndProfile())
    machine = describe_machine()
    _, threads = choose_threads(case.session.threads, machine)
    replicate = Replicate(
        case=0,
        round=0,
        machine=machine,
        model_sha256=case.model.sha256,
        runtime_version=started.runtime_version,
        threads=threads,
        load_only=True,
        load_ns=loaded.load_ns,
        load_cpu_ns=loaded.cpu_ns,
        start_rss_bytes=started.rss_bytes,
        load_rss_bytes=loaded.rss_bytes,
        peak_rss_bytes=loaded.peak_rss_bytes,
    )
    return Measurement(plan=context.plan([case]), replicates=[replicate])


def quick_remarks(measurement: Measurement) -> list[tuple[str, str]] | None:
    """The notes and findings, where they can be known without a Summary. That would need NumPy."""
    (case,) = measurement.plan.cases
    if measurement.plan.study.interrupted or not measurement.replicates:
        return None
    (replicate,) = measurement.replicates
    notes = [("note", note) for note in case.workload.notes]
    if replicate.load_only:
        return notes
    passed_screen = case.workload.plain and replicate.inspected and not replicate.outputs and not replicate.check_error
    ran_on_cpu_as_asked = case.session.provider == "cpu" and set(replicate.nodes_by_provider) <= {"cpu"}
    if replicate.error or not passed_screen or not ran_on_cpu_as_asked or run_count([replicate]) < case.workload.sets:
        return None
    findings = {
        "noisy-machine": contention.other_processes([replicate]),
        "oversubscribed": contention.too_many_threads(case, replicate),
    }
    return notes + [(code, message) for code, message in findings.items() if message]
