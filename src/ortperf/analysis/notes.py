"""What a reader should know about how the figures came about."""

from collections.abc import Iterator

from ortperf.analysis.diagnoses.evidence import Evidence
from ortperf.analysis.diagnoses.model import different_fusions
from ortperf.analysis.timing.comparisons import input_differences
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.comparison import Comparison
from ortperf.schema.measurement import Replicate
from ortperf.schema.metrics import METRICS
from ortperf.schema.plan import Case, Plan
from ortperf.units import duration, plural

_NOTICED_STRETCH = 1.2  # A measurement may pass its limit by a little without having been stretched.
_NAMES_LISTED = 4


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
    if not workload.state or not workload.is_one_run:
        return None
    fed = {pair.input for pair in workload.state}
    takes_tokens = any(
        name not in fed and "int" in info.dtype and len(info.shape) == 2 for name, info in workload.inputs.items()
    )
    if not takes_tokens:
        return "This model carries state, and this timed one step on a made-up state. 'ortperf stream' feeds it back."
    is_cache_empty = any(0 in workload.inputs[name].shape for name in fed)
    step = "the reading of a prompt" if is_cache_empty else "one step on a made-up cache"
    return (
        f"This model is a decoder, and this timed {step}. 'ortperf generate' times whole generations, and "
        "'ortperf profile --prompt 128' profiles prefill and decode."
    )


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
        doubt = generation.doubt or "the model gives nothing to compare its steps with"
        yield f"The loop of {seen.case.label} could not be checked: {doubt}."
    if (gpu := seen.rounds[0].machine.gpu) and gpu.is_partitioned:
        yield "The GPU is a MIG slice. Its size and its energy are left out, since only the whole card's can be read."
    elif seen.case.measures_energy and not (seen.summary.device and seen.summary.device.energy_j):
        yield "--energy needs a provider on an NVIDIA GPU that counts its energy, so there is no figure for it."
    if build := METRICS["build_s"].of(seen.summary):
        yield f"TensorRT built the engine of {seen.case.label} once, in {duration(build.value)}. Load times use that."
    if error := seen.inspected.check_error:
        yield f"The outputs of {seen.case.label} could not all be checked, but its timings stand. {error}"


def case_notes(plan: Plan, replicates: list[list[Replicate]], cases: list[CaseSummary]) -> Iterator[str]:
    timed = [Evidence(plan, index, replicates, cases) for index, case in enumerate(cases) if case.rounds]
    yield from filter(None, map(_single_step_note, timed))  # These change what every figure means, so they come first.
    for case in plan.cases:
        yield from case.workload.notes
    for replicate in (replicate for of_case in replicates for replicate in of_case if replicate.explanation):
        yield from replicate.explanation.notes if replicate.explanation else ()
    for seen in timed:
        yield from _notes(seen)


def output_order_note(base: Case, case: Case, base_checked: Replicate, checked: Replicate) -> str | None:
    base_names, names = ([check.name for check in side.outputs] for side in (base_checked, checked))
    if names == base_names or sorted(names) != sorted(base_names):
        return None
    return (
        f"{case.label} has the outputs of {base.label} in another order. They are compared by name, "
        "but a program that takes them by position gets the wrong ones."
    )


def _pair_notes(found: Comparison, base: Evidence, case: Evidence) -> Iterator[str]:
    labels = f"{base.case.label} and {case.case.label}"
    if found.different_work:
        yield (
            f"{labels} did different work, so their ratio says little about the models: {found.different_work}. "
            "Give both the same inputs, with --inputs, --dim or --shape."
        )
    elif differences := input_differences(base.case.workload, case.case.workload):
        yield f"The inputs of {labels} differ: {differences}."
    if any(replicate.alone for replicate in case.rounds):
        yield "The cases do not fit in memory together, so whole processes took turns."
    for side in (base, case):
        if names := [
            check.name
            for check in side.inspected.outputs
            if check.random and (side is base or check.name not in found.random_outputs)
        ]:
            effect = ", and is not compared" if side is base else ""
            listed = ", ".join(names[:_NAMES_LISTED])
            yield f"{side.case.label} is random inside: {listed} differs between its own runs{effect}."
    if note := output_order_note(base.case, case.case, base.inspected, case.inspected):
        yield note
    if note := different_fusions(base, case):
        yield note
    if found.max_abs_error and base.case.workload.generated and not base.summary.operators:  # A profile omits errors.
        yield (
            "The output errors are from generated inputs, where they say little about accuracy. "
            "Give real data with --inputs."
        )


def comparison_notes(
    plan: Plan, replicates: list[list[Replicate]], cases: list[CaseSummary], comparisons: list[Comparison]
) -> Iterator[str]:
    for found in comparisons:
        if (found.ratio or found.sets_checked) and plan.cases[found.case].helps is None:
            base, case = (Evidence(plan, index, replicates, cases) for index in (found.base, found.case))
            yield from _pair_notes(found, base, case)
