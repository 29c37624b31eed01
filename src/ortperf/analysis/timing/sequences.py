"""The figures that only generations and streams have, besides those in the table of metrics."""

from collections.abc import Sequence

import numpy as np

from ortperf.analysis.rounds import all_blocks
from ortperf.analysis.timing.samples import samples_of
from ortperf.schema.measurement import Replicate
from ortperf.schema.plan import Workload
from ortperf.schema.summary import Generation, Stream, TokenTime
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


def generation_record(workload: Workload, rounds: Sequence[Replicate]) -> Generation | None:
    """Its metrics are still to be filled in."""
    info = workload.generation
    if info is None:
        return None
    return Generation(
        prompt_tokens=info.prompt_tokens,
        new_tokens=info.new_tokens,
        batch=info.batch,
        by_context=_token_times(workload, rounds),
        cache_bytes_per_token=info.cache_bytes_per_token,
        verified=info.verified,
        tokens=rounds[0].tokens if rounds and rounds[0].tokens else None,
        text=info.text,
    )


def items_in_part(workload: Workload, part: str) -> int | None:
    """The tokens that one sample of a part stands for. None for a prompt that is no text."""
    info = workload.generation
    assert info
    if part == "token":
        return info.batch
    return info.batch * info.prompt_tokens if info.prompt_is_text else None


def stream_record(workload: Workload) -> Stream | None:
    """A generation has one too, if it hears a window of known length."""
    return Stream(hop_s=workload.hop_s) if workload.is_stream or workload.hop_s else None
