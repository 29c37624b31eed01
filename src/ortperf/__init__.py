"""Learn how fast an ONNX model runs, with numbers that can be trusted."""

__version__ = "0.1.0"

# Every worker process imports this module, so each public name is loaded from its own module on first use.
_NAMES_BY_MODULE = {
    "studies.run.measure": ["run"],
    "studies.compare.measure": ["compare"],
    "studies.sweep.measure": ["sweep"],
    "studies.tune.measure": ["tune"],
    "studies.load.measure": ["load"],
    "studies.profile.measure": ["profile"],
    "studies.generate.measure": ["generate"],
    "studies.check.measure": ["check"],
    "studies.optimize.measure": ["optimize"],
    "studies.stream.measure": ["stream"],
    "studies.bindings.measure": ["bindings", "Bindings"],
    "studies.bindings.timing": ["measure_time", "Timing"],
    "studies.result": ["Result", "MeasurementError", "Interrupted"],
    "runtime.session": ["Session"],
    "runtime.ports": ["Port"],
    "runtime.port_specs": ["NodeArg"],
    "engine.watcher": ["Watcher"],
    "errors": [
        "OrtperfError",
        "UsageError",
        "ModelError",
        "InputError",
        "RuntimeFailure",
        "ResultFileError",
        "MissingExtra",
    ],
    "schema.options": ["Objective"],
    "schema.plan": ["Plan", "Case"],
    "schema.measurement": ["Measurement", "Replicate", "Block"],
    "schema.summary": ["Summary", "CaseSummary", "Comparison", "Estimate", "Finding"],
    "schema.keywords": [
        "ModelSource",
        "Vary",
        "RunKeywords",
        "CompareKeywords",
        "SweepKeywords",
        "TuneKeywords",
        "LoadKeywords",
        "ProfileKeywords",
        "GenerateKeywords",
        "StreamKeywords",
        "OptimizeKeywords",
        "CheckKeywords",
        "BindingsKeywords",
        "SessionKeywords",
    ],
}
_MODULE_OF = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.engine.watcher import Watcher as Watcher
    from ortperf.errors import InputError as InputError
    from ortperf.errors import MissingExtra as MissingExtra
    from ortperf.errors import ModelError as ModelError
    from ortperf.errors import OrtperfError as OrtperfError
    from ortperf.errors import ResultFileError as ResultFileError
    from ortperf.errors import RuntimeFailure as RuntimeFailure
    from ortperf.errors import UsageError as UsageError
    from ortperf.runtime.port_specs import NodeArg as NodeArg
    from ortperf.runtime.ports import Port as Port
    from ortperf.runtime.session import Session as Session
    from ortperf.schema.keywords import BindingsKeywords as BindingsKeywords
    from ortperf.schema.keywords import CheckKeywords as CheckKeywords
    from ortperf.schema.keywords import CompareKeywords as CompareKeywords
    from ortperf.schema.keywords import GenerateKeywords as GenerateKeywords
    from ortperf.schema.keywords import LoadKeywords as LoadKeywords
    from ortperf.schema.keywords import ModelSource as ModelSource
    from ortperf.schema.keywords import OptimizeKeywords as OptimizeKeywords
    from ortperf.schema.keywords import ProfileKeywords as ProfileKeywords
    from ortperf.schema.keywords import RunKeywords as RunKeywords
    from ortperf.schema.keywords import SessionKeywords as SessionKeywords
    from ortperf.schema.keywords import StreamKeywords as StreamKeywords
    from ortperf.schema.keywords import SweepKeywords as SweepKeywords
    from ortperf.schema.keywords import TuneKeywords as TuneKeywords
    from ortperf.schema.keywords import Vary as Vary
    from ortperf.schema.measurement import Block as Block
    from ortperf.schema.measurement import Measurement as Measurement
    from ortperf.schema.measurement import Replicate as Replicate
    from ortperf.schema.options import Objective as Objective
    from ortperf.schema.plan import Case as Case
    from ortperf.schema.plan import Plan as Plan
    from ortperf.schema.summary import CaseSummary as CaseSummary
    from ortperf.schema.summary import Comparison as Comparison
    from ortperf.schema.summary import Estimate as Estimate
    from ortperf.schema.summary import Finding as Finding
    from ortperf.schema.summary import Summary as Summary
    from ortperf.studies.bindings.measure import Bindings as Bindings
    from ortperf.studies.bindings.measure import bindings as bindings
    from ortperf.studies.bindings.timing import Timing as Timing
    from ortperf.studies.bindings.timing import measure_time as measure_time
    from ortperf.studies.check.measure import check as check
    from ortperf.studies.compare.measure import compare as compare
    from ortperf.studies.generate.measure import generate as generate
    from ortperf.studies.load.measure import load as load
    from ortperf.studies.optimize.measure import optimize as optimize
    from ortperf.studies.profile.measure import profile as profile
    from ortperf.studies.result import Interrupted as Interrupted
    from ortperf.studies.result import MeasurementError as MeasurementError
    from ortperf.studies.result import Result as Result
    from ortperf.studies.run.measure import run as run
    from ortperf.studies.stream.measure import stream as stream
    from ortperf.studies.sweep.measure import sweep as sweep
    from ortperf.studies.tune.measure import tune as tune
else:
    __all__ = list(_MODULE_OF)

    def __getattr__(name):
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'ortperf' has no attribute {name!r}")
        from importlib import import_module

        globals()[name] = getattr(import_module(f"ortperf.{_MODULE_OF[name]}"), name)
        return globals()[name]


def __dir__() -> list[str]:
    return [*_MODULE_OF, "__version__"]
