"""Findings about a Case's device."""

from collections.abc import Sequence
from statistics import median

from ortperf.analysis.rounds import PAIRED_TOLERANCE, inspected
from ortperf.analysis.timing.samples import median_s
from ortperf.runtime.providers import CAPTURE_OPTIONS, captures_graph
from ortperf.schema.case_summary import CaseSummary
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case
from ortperf.units import duration, in_words, percent, plural

_LAUNCH_BOUND_SHARE = 0.8  # Of the computing, as in trtexec.
_WAITING_INSIDE_RUN = ("tensorrt", "nvtensorrtrtx")  # All their computing would pass for launching.
_COPY_BOUND_SHARE = 0.25  # Of the whole run.
_THROTTLED_SHARE = 0.1
_BUSY_GPU_SHARE = 0.1


def launch_bound(case: Case, summary: CaseSummary) -> str | None:
    """A run that waits for the device inside the runtime, as for a node on the CPU, only seems to be launching."""
    device = summary.device
    if not device or not device.enqueue_s or not device.compute_s or captures_graph(case.session):
        return None
    if (
        case.session.provider in _WAITING_INSIDE_RUN
        or device.enqueue_s.value <= _LAUNCH_BOUND_SHARE * device.compute_s.value
    ):
        return None
    option = CAPTURE_OPTIONS.get(case.session.provider)
    if summary.nodes_by_provider.get("cpu"):
        cure = "Nodes on the CPU may make it wait: 'ortperf profile' names them. Otherwise try a larger batch."
    elif option:
        cure = f"Try graph capture, --provider-option {option}=1, or a larger batch."
    else:
        cure = "Try a larger batch."
    return (
        f"The host needs {duration(device.enqueue_s.value)} to hand over work that ends after "
        f"{duration(device.compute_s.value)}, so the device mostly waits for it. {cure}"
    )


def copy_bound(case: Case, summary: CaseSummary) -> str | None:
    device = summary.device
    if not device or not device.copy_in_s or not device.copy_out_s or not device.compute_s or case.session.io_binding:
        return None
    copy_s = device.copy_in_s.value + device.copy_out_s.value
    share = copy_s / (copy_s + device.compute_s.value)
    if share <= _COPY_BOUND_SHARE:
        return None
    return (
        f"Copies to and from the device take {duration(copy_s)}, {percent(share)} of a run. "
        "If your data can stay on the device, measure that with --io-binding."
    )


def throttled(rounds: Sequence[Replicate]) -> str | None:
    shares = [replicate.throttled_share for replicate in rounds if replicate.throttled_share is not None]
    share = sum(shares) / len(shares) if shares else 0
    if share < _THROTTLED_SHARE:
        return None
    reasons = sorted({reason for replicate in rounds for reason in replicate.throttle_reasons})
    return (
        f"The GPU lowered its clock for {percent(share)} of the time, because of {in_words(reasons)}. "
        "For the speed that it can keep up, try --duration 60."
    )


def busy_gpu(rounds: Sequence[Replicate]) -> str | None:
    shares = [replicate.other_gpu_share for replicate in rounds if replicate.other_gpu_share is not None]
    busy = [share for share in shares if share > _BUSY_GPU_SHARE]
    if not busy or 2 * len(busy) < len(shares):
        return None
    return (
        f"Other processes kept the GPU {percent(median(busy))} busy before {len(busy)} of "
        f"{plural(len(rounds), 'round')}. 'nvidia-smi' shows them."
    )


def gpu_unused(rounds: Sequence[Replicate]) -> str | None:
    providers = inspected(rounds).gpu_providers
    if not providers:
        return None
    return (
        f"This is a timing of the CPU, which is the default. The runtime also has {in_words(providers)}: "
        f"if this machine has such a GPU, try --provider {providers[0]}."
    )


def _paired_over_alone(case: Case, replicate: Replicate) -> float | None:
    """The warm-up runs on one data set, so with several only the trial turns can be held against it."""
    if replicate.trial_turn_ratio is None or case.workload.sets > 1:
        return replicate.trial_turn_ratio
    return median_s(replicate.blocks) / median_s(replicate.warmup[-1:])


def pairing_effect(case: Case, rounds: Sequence[Replicate]) -> str | None:
    """Most of the rounds must show it, since a warm-up is a short sample."""
    ratios = [ratio for replicate in rounds if (ratio := _paired_over_alone(case, replicate))]
    slowed = [ratio for ratio in ratios if ratio > 1 + PAIRED_TOLERANCE]
    if 4 * len(slowed) <= 3 * len(ratios):
        return None
    return (
        f"While it took turns, a run was {percent(median(ratios) - 1)} slower than in its own warm-up, though the "
        "turns were lengthened. The ratio may be off by as much. 'ortperf sweep' times each case by itself."
    )
