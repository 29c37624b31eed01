"""The helpers that show where a Case's time goes, and the short profile that diagnoses a model."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from ortperf.analysis.diagnoses.kernels import SLOW_SHARE
from ortperf.analysis.profile.shares import BANDWIDTH_SHAPE, REFERENCE_SIDE
from ortperf.engine.timing.device_run import uses_device
from ortperf.model.builtin import row_product_model, sine_chain_model, square_matmul_model
from ortperf.planning.context import Context, merged
from ortperf.planning.options import Options
from ortperf.planning.step import Step
from ortperf.runtime.providers import CAPTURE_ENTRIES, CAPTURE_OPTIONS, is_cuda_based
from ortperf.schema.measurement import Replicate
from ortperf.schema.options import SessionOptions, Stopping
from ortperf.schema.plan import Case, Role, Study

_DENORMAL_SCREEN_RUNS = 4
_DENORMAL_SCREEN_RATIO = 0.85  # Flushing must seem this much faster to be measured in earnest.
_DENORMAL_TEST_RUNS = 32
_DENORMAL_TEST_ROUNDS = 4
_REFERENCE_RUNS = 12
_TINY_NODES = 32
_SLOW_PRODUCTS_SHARE = 0.1
_MOST_EVENTS_IN_RUN = 30_000
_DIAGNOSIS_RUNS = 4
_DIAGNOSIS_DECODE_STEPS = 7  # A whole generation makes events by the hundred thousand, which take a minute to read.


def helper_of(case: Case, index: int, role: Role, session: SessionOptions) -> Case:
    """A Case that is measured for the sake of the one at `index`."""
    workload = replace(case.workload, notes=[], expected_file="")
    return replace(case, role=role, helps=index, workload=workload, session=session)


def profiled_twin(context: Context, case: Case, index: int) -> Case:
    """A replayed graph shows no nodes, so capture is off."""
    session = case.session
    capture_option = CAPTURE_OPTIONS.get(session.provider)
    session = replace(
        session,
        profile_prefix=str(context.scratch / f"trace{index}"),
        read_profile=True,
        waits_for_kernels=is_cuda_based(session.provider),
        provider_options={key: value for key, value in session.provider_options.items() if key != capture_option},
        config={key: value for key, value in session.config.items() if key not in CAPTURE_ENTRIES},
    )
    return helper_of(case, index, "profiled", session)


def measure_denormals(context: Context, case: Case, index: int, stopping: Stopping) -> Step | None:
    """A quick look at flushing them, and a paired test in earnest only if that seems to show something."""
    if case.session.flush_denormals or case.session.provider != "cpu":
        return None
    pair = [
        helper_of(case, index, "unflushed", case.session),
        helper_of(case, index, "flushed", replace(case.session, flush_denormals=True)),
    ]

    def measure_pair(runs: int, rounds: int) -> Step:
        brief = replace(stopping, runs=runs, rounds=rounds, warmup_runs=1)
        return context.step(pair, brief, Study(pairs=[(0, 1)]), interleaved=True, outputs="none")

    screen = measure_pair(_DENORMAL_SCREEN_RUNS, rounds=1)
    ratio = screen.summary.comparisons[0].ratio
    if ratio is None or ratio.value > _DENORMAL_SCREEN_RATIO or context.has_stopped:
        return None
    screen_s = screen.replicates[0].round_ns / 1e9
    affordable_runs = int(_DENORMAL_SCREEN_RUNS * context.budget.left_s / screen_s)
    if affordable_runs >= _DENORMAL_TEST_RUNS or context.budget.is_default:
        return measure_pair(_DENORMAL_TEST_RUNS, _DENORMAL_TEST_ROUNDS)
    return screen  # Its one round has a wide interval, which a large effect still clears.


def measure_built_in(context: Context, model_bytes: bytes, helper: Case, stopping: Stopping) -> Step:
    """Times a model of our own in the place of a helper's."""
    session = SessionOptions(target=helper.session.target, runtime=helper.session.runtime)
    options = Options(stopping=context.options.stopping, session=session)
    built_in = context.preparer.case(context.preparer.model(model_bytes, options.session), options, helper.label)
    case = replace(helper, model=built_in.model, more_models=[], workload=built_in.workload)
    return context.step([case], replace(stopping, runs=_REFERENCE_RUNS, rounds=1, warmup_runs=1))


def measure_tiny_nodes(context: Context, profiled: Case, stopping: Stopping) -> Step:
    """Nodes with next to no work show what it costs to wait for a kernel."""
    session = replace(profiled.session, provider="cuda", profile_prefix=f"{profiled.session.profile_prefix}-tiny")
    if profiled.session.provider != "cuda":  # TensorRT would fuse them into one.
        session.provider_options = {"device_id": profiled.session.provider_options.get("device_id", "0")}
    helper = replace(profiled, role="tiny-nodes", session=session)
    return measure_built_in(context, sine_chain_model(_TINY_NODES), helper, stopping)


def _measure_reference(context: Context, case: Case, index: int, stopping: Stopping) -> Step:
    """A large MatMul with the Case's session options shows what the machine can do. On a device, without copies."""
    session = replace(case.session, io_binding=case.session.io_binding or uses_device(case))
    helper = helper_of(case, index, "reference", session)
    return measure_built_in(context, square_matmul_model(REFERENCE_SIDE), helper, stopping)


def _measure_bandwidth(context: Context, case: Case, index: int, stopping: Stopping) -> Step:
    """One row times a large matrix does little but read memory."""
    session = replace(case.session, opt_level="all", io_binding=case.session.io_binding or uses_device(case))
    return measure_built_in(
        context, row_product_model(BANDWIDTH_SHAPE), helper_of(case, index, "bandwidth", session), stopping
    )


def _needs_ceilings(trial: Replicate) -> bool:
    """They put a product in proportion, and any operator that takes much of the time."""
    times_ns: Counter[str] = Counter()
    for node in trial.nodes:
        times_ns["products" if node.moved_bytes else node.op_type] += node.total_ns
    largest_ns = max(times_ns.values(), default=0)
    return times_ns["products"] > _SLOW_PRODUCTS_SHARE * times_ns.total() or largest_ns > SLOW_SHARE * times_ns.total()


def helper_steps(context: Context, case: Case, profiled: Case, trial: Replicate, stopping: Stopping) -> Iterator[Step]:
    """What puts a Case's node times in proportion. `trial` is a round of its profiled twin."""
    index = profiled.helps or 0
    if not context.has_stopped and profiled.session.waits_for_kernels:
        yield measure_tiny_nodes(context, profiled, stopping)
    if not context.has_stopped and (_needs_ceilings(trial) or any(node.operations for node in trial.nodes)):
        yield _measure_reference(context, case, index, stopping)
    if not context.has_stopped and _needs_ceilings(trial):
        yield _measure_bandwidth(context, case, index, stopping)


def why_not_profiled(context: Context, case: Case) -> str | None:
    if not {"Loop", "Scan"} & set(case.model.traits.operators) or not case.workload.is_one_run:
        return None
    from ortperf.planning.loops import nodes_run_in_loops  # It imports the package onnx, which takes long.

    count = nodes_run_in_loops(context, case)
    if count <= _MOST_EVENTS_IN_RUN:
        return None
    return (
        f"The loops of {case.label} run {count:,} nodes in one run. The runtime's profiler would need gigabytes for "
        f"that, so no shares are given. Give inputs on which they run under {_MOST_EVENTS_IN_RUN:,}."
    )


def _with_short_generation(case: Case) -> Case:
    script = case.workload.script
    if script is None or not script.is_generation or len(script.phases) == 1:
        return case
    *prefill, decode = script.phases
    short_decode = replace(decode, steps=min(decode.steps, _DIAGNOSIS_DECODE_STEPS))
    spans = [[*own, (start, width, min(steps, short_decode.steps))] for *own, (start, width, steps) in script.spans]
    short_script = replace(script, phases=[*prefill, short_decode], spans=spans)
    return replace(case, workload=replace(case.workload, script=short_script, generation=None, hop_s=None))


def diagnose(context: Context, case: Case) -> Step:
    """A profile of a few runs, which is enough for the findings about the model. The Case itself comes first."""
    case = _with_short_generation(case)
    runs = 1 if case.workload.script else _DIAGNOSIS_RUNS
    stopping = replace(context.options.stopping, runs=runs, duration=None, rounds=1, warmup_runs=1)
    if note := why_not_profiled(context, case):
        context.study.notes.append(note)
        return context.step([case], stopping, outputs="none")
    profiled = profiled_twin(context, case, 0)
    steps = [context.step([case, profiled], stopping, interleaved=True, outputs="none")]
    if not steps[0].failed and not context.has_stopped:
        with context.keeping_work():
            for trial in steps[0].by_case()[1]:
                steps += helper_steps(context, case, profiled, trial, stopping)
            if not case.workload.script and (denormals := measure_denormals(context, case, 0, stopping)):
                steps.append(denormals)
    return Step.of(merged(steps, stopping, Study()))
