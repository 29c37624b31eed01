"""How fast is one model?"""

from typing import Unpack

from ortperf.engine.watcher import Watcher
from ortperf.planning.chain import chain_plan
from ortperf.planning.context import Context
from ortperf.planning.preparation import compile_case
from ortperf.planning.quality import with_quality
from ortperf.schema.aliases import ModelSource
from ortperf.schema.keywords import RunKeywords
from ortperf.schema.measurement import Measurement
from ortperf.schema.plan import Plan
from ortperf.studies.call import run_study
from ortperf.studies.catalog import RUN
from ortperf.studies.result import Result
from ortperf.studies.run.guess_cost import add_guess_cost


def run(model: ModelSource, *, watcher: Watcher | None = None, **options: Unpack[RunKeywords]) -> Result:
    """Measures one model's latency, throughput, load time, first run, memory and CPU use.

    The keywords are the command's options with underscores: `run("m.onnx", dims={"batch": 8}, threads=1)`.
    Raises MeasurementError if the model fails, and Interrupted on Ctrl-C. Both carry the Result so far.
    """
    return run_study(RUN, [model], options, watcher)


def _plan(context: Context) -> Plan:
    if context.options.study.then:
        return with_quality(context, chain_plan(context))
    (model,) = context.models
    case = context.preparer.case(model, context.options, model.file.source)
    compile_case(case, context.options.compilation, context.options.stopping.timeout, context.guard)
    return with_quality(context, context.plan([case]))


def measure_study(context: Context) -> Measurement:
    measurement = context.prepare_and_measure(_plan)
    add_guess_cost(context, measurement)
    return measurement
