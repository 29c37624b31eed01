"""How fast is one model?"""

import os
from typing import Any

from ortperf.engine.measure import Watcher
from ortperf.model.load import Source
from ortperf.schema.plan import Plan
from ortperf.studies.context import prepare_and_measure
from ortperf.studies.options import Options
from ortperf.studies.preparation import Preparer, compile_case
from ortperf.studies.result import Result, concluded


def run(model: Source, *, watcher: Watcher | None = None, **options: Any) -> Result:
    """Measures one model's latency, throughput, load time, first run, memory and CPU use.

    The keywords are the command's options with underscores: `run("m.onnx", dims={"batch": 8}, threads=1)`.
    Raises MeasurementError if the model fails, and Interrupted on Ctrl-C; both carry the Result so far.
    """
    chosen = Options.read(options).closed_loop()

    def plan(preparer: Preparer) -> Plan:
        case = preparer.case(preparer.model(model, chosen.session), chosen, os.fspath(model))
        compile_case(case, chosen.compilation, chosen.stopping.timeout)
        study = chosen.study("run", [model])
        return Plan(cases=[case], groups=[[0]], stopping=chosen.stopping, seed=chosen.inputs.seed, study=study)

    return concluded(prepare_and_measure(plan, watcher))
