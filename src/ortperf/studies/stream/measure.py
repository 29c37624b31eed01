"""How long does a chunk take, in a model that carries state from one to the next?"""

from collections.abc import Sequence
from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.planning.context import Context
from ortperf.planning.explanation import with_causes_from_files
from ortperf.planning.paired import check_case_count, paired_plan
from ortperf.planning.streams import stream_cases
from ortperf.schema.aliases import ModelSource, Vary
from ortperf.schema.keywords import StreamKeywords
from ortperf.schema.measurement import Measurement
from ortperf.studies.call import run_study
from ortperf.studies.catalog import STREAM
from ortperf.studies.result import Result


def stream(
    *models: ModelSource | Sequence[ModelSource],
    vary: Vary | None = None,
    watcher: Watcher | None = None,
    **options: Unpack[StreamKeywords],
) -> Result:
    """Times a model chunk by chunk, with its state fed back: `stream("vad.onnx", hop="32ms")`.

    Several data sets are the chunks, in order. Several models are compared.
    """
    return run_study(STREAM, models, {"vary": vary or None, **options}, watcher)


def measure_study(context: Context) -> Measurement:
    check_case_count(context)
    measurement = context.measure(
        paired_plan(context, stream_cases(context, context.models)), spent_s=context.budget.spent_s
    )
    return with_causes_from_files(context, measurement)
