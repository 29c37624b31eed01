"""The helpers that show where a Case's time goes, and the short profile that diagnoses a model."""

from msgspec.structs import replace

from ortperf.model.builtin import sine_chain_model
from ortperf.planning.context import Context, merged
from ortperf.planning.options import Options
from ortperf.planning.step import Step
from ortperf.runtime.providers import CAPTURE_ENTRIES, CAPTURE_OPTIONS, is_cuda_based
from ortperf.schema.options import SessionOptions, Stopping
from ortperf.schema.plan import Case, Role, Study

_DENORMAL_SCREEN_RUNS = 4
_DENORMAL_SCREEN_RATIO = 0.85  # Flushing must seem this much faster to be measured in earnest.
_DENORMAL_TEST_RUNS = 32
_DENORMAL_TEST_ROUNDS = 4
_REFERENCE_RUNS = 12
_TINY_NODES = 32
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

    ratio = measure_pair(_DENORMAL_SCREEN_RUNS, rounds=1).summary.comparisons[0].ratio
    if ratio is None or ratio.value > _DENORMAL_SCREEN_RATIO or context.has_stopped:
        return None
    return measure_pair(_DENORMAL_TEST_RUNS, _DENORMAL_TEST_ROUNDS)


def measure_built_in(context: Context, model_bytes: bytes, helper: Case, stopping: Stopping) -> Step:
    """Times a model of our own in the place of a helper's."""
    options = Options(stopping=context.options.stopping, session=SessionOptions(runtime=helper.session.runtime))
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


def _with_short_generation(case: Case) -> Case:
    script = case.workload.script
    if script is None or not script.is_generation or len(script.phases) == 1:
        return case
    *prefill, decode = script.phases
    short_decode = replace(decode, steps=min(decode.steps, _DIAGNOSIS_DECODE_STEPS))
    short_script = replace(script, phases=[*prefill, short_decode])
    return replace(case, workload=replace(case.workload, script=short_script, generation=None, hop_s=None))


def diagnose(context: Context, case: Case) -> Step:
    """A profile of a few runs, which is enough for the findings about the model. The Case itself comes first."""
    case = _with_short_generation(case)
    runs = 1 if case.workload.script else _DIAGNOSIS_RUNS
    stopping = replace(context.options.stopping, runs=runs, duration=None, rounds=1, warmup_runs=1)
    profiled = profiled_twin(context, case, 0)
    steps = [context.step([case, profiled], stopping, interleaved=True, outputs="none")]
    if not steps[0].failed and not context.has_stopped:
        with context.keeping_work():
            if profiled.session.waits_for_kernels:
                steps.append(measure_tiny_nodes(context, profiled, stopping))
            if not case.workload.script and (denormals := measure_denormals(context, case, 0, stopping)):
                steps.append(denormals)
    return Step.of(merged(steps, stopping, Study()))
