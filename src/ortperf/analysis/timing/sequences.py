"""The figures that only generations and streams have, besides those in the table of metrics."""

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from ortperf.analysis.rounds import all_blocks, naming_sets, rounds_of_part, run_count
from ortperf.analysis.timing.data_sets import size_latencies
from ortperf.analysis.timing.samples import estimate, samples_of
from ortperf.schema.case_summary import Generation, PromptTime, Stream, TokenTime
from ortperf.schema.estimate import Estimate
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Case, Workload
from ortperf.schema.script import PROMPT_INPUT
from ortperf.stats.intervals import ratio_of_totals
from ortperf.stats.quantiles import medians

_MOST_BANDS = 32


def _token_times(workload: Workload, rounds: Sequence[Replicate]) -> list[TokenTime]:
    """The median time of a token, for bands of neighbouring steps."""
    blocks = [block.parts["token"] for block in all_blocks(rounds) if "token" in block.parts]
    if not blocks:
        return []
    contexts = workload.token_contexts
    samples = samples_of(blocks)
    steps_per_band = -(-len(contexts) // _MOST_BANDS)
    bands, medians_s = medians((samples.data_sets - 1) // steps_per_band, samples.seconds)
    middles = np.minimum(bands * steps_per_band + steps_per_band // 2, len(contexts) - 1)
    return [
        TokenTime(context=contexts[middle], median_s=median_s)
        for middle, median_s in zip(middles.tolist(), medians_s.tolist(), strict=True)
    ]


def _prompt_times(workload: Workload, rounds: Sequence[Replicate]) -> list[PromptTime]:
    first_tokens = naming_sets(rounds_of_part(rounds, "first_token"))
    if len(workload.sizes) < 2 or not first_tokens:
        return []
    return [
        PromptTime(
            shortest=(size.smallest_inputs or size.inputs)[PROMPT_INPUT][-1],
            longest=size.inputs[PROMPT_INPUT][-1],
            prompts=size.data_sets,
            first_token_s=size.median_s,
        )
        for size in size_latencies(workload, first_tokens)
    ]


def generation_record(case: Case, rounds: Sequence[Replicate]) -> Generation | None:
    """Its metrics are still to be filled in."""
    workload = case.workload
    info = workload.generation
    if info is None:
        return None
    return Generation(
        prompt_tokens=info.prompt_tokens,
        new_tokens=info.new_tokens,
        batch=info.batch,
        prompts=workload.sets,
        audio_s=sum(info.audio_s) or None,
        by_prompt=[] if case.traffic.rate else _prompt_times(workload, rounds),  # A wait hides the length.
        by_context=_token_times(workload, rounds),
        cache_bytes_per_token=info.cache_bytes_per_token,
        verified=info.verified,
        tokens=(rounds[0].tokens if rounds else None) or info.tokens or None,
        text=info.text,
    )


def workload_of_part(case: Case, part: str) -> Workload:
    """Its batch is the tokens that one sample stands for: none where the prompt is no text, or a wait is included."""
    workload = case.workload
    info = workload.generation
    assert info
    if part == "token":
        return Workload(batch=1)
    if not info.prompt_is_text or case.traffic.rate:
        return replace(workload, batch=None)
    sizes = [replace(size, batch=math.prod(size.inputs[PROMPT_INPUT])) for size in workload.sizes]
    return replace(workload, batch=info.batch * info.prompt_tokens, sizes=sizes)


def tokens_made(workload: Workload, replicate: Replicate) -> int:
    """By the whole generations of a round."""
    later_tokens = sum(block.parts["token"].count for block in replicate.blocks if "token" in block.parts)
    return (run_count([replicate]) + later_tokens) * (workload.generation.batch if workload.generation else 1)


def time_over_audio(audio_s: Sequence[float], rounds: Sequence[Replicate]) -> Estimate:
    """The real-time factor of recordings of several lengths. A wait in a queue is no part of it."""
    working_s, heard_s = [], []
    for replicate in rounds:
        samples = samples_of(replicate.blocks)
        heard_s.append(float(np.asarray(audio_s)[samples.data_sets] @ samples.weights))
        working_ns = (block.queue.service_total_ns if block.queue else block.total_ns for block in replicate.blocks)
        working_s.append(sum(working_ns) / 1e9)
    return estimate(ratio_of_totals(working_s, heard_s))


def stream_record(workload: Workload) -> Stream | None:
    """A generation has one too, if it hears a window of known length."""
    return Stream(hop_s=workload.hop_s) if workload.is_stream or workload.hop_s else None
