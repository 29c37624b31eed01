"""Learn how fast an ONNX model runs, with numbers that can be trusted."""

__version__ = "0.1.0"

# Every worker process imports this module, so the public names load on first use.
_HOMES = {
    "Interrupted": "studies.result",
    "MeasurementError": "studies.result",
    "OrtperfError": "errors",
    "Result": "studies.result",
    "run": "studies.run",
}
__all__ = ["Interrupted", "MeasurementError", "OrtperfError", "Result", "run"]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ortperf.errors import OrtperfError
    from ortperf.studies.result import Interrupted, MeasurementError, Result
    from ortperf.studies.run import run
else:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'ortperf' has no attribute {name!r}")
        from importlib import import_module

        value = globals()[name] = getattr(import_module(f"ortperf.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
