"""Learn how fast an ONNX model runs, with numbers that can be trusted."""

__version__ = "0.1.0"

# Every worker process imports this module, so the public names load on first use.
_HOMES = {
    "Interrupted": "studies.result",
    "MeasurementError": "studies.result",
    "OrtperfError": "errors",
    "Result": "studies.result",
    "Session": "runtime.session",
    "bindings": "studies.bindings",
    "compare": "studies.compare",
    "measure_time": "studies.timing",
    "profile": "studies.profile",
    "run": "studies.run",
    "load": "studies.load",
    "sweep": "studies.sweep",
    "tune": "studies.tune",
}
__all__ = list(_HOMES)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.errors import OrtperfError as OrtperfError
    from ortperf.runtime.session import Session as Session
    from ortperf.studies.bindings import bindings as bindings
    from ortperf.studies.compare import compare as compare
    from ortperf.studies.load import load as load
    from ortperf.studies.profile import profile as profile
    from ortperf.studies.result import Interrupted as Interrupted
    from ortperf.studies.result import MeasurementError as MeasurementError
    from ortperf.studies.result import Result as Result
    from ortperf.studies.run import run as run
    from ortperf.studies.sweep import sweep as sweep
    from ortperf.studies.timing import measure_time as measure_time
    from ortperf.studies.tune import tune as tune
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ortperf' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"ortperf.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
