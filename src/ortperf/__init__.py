"""Learn how fast an ONNX model runs, with numbers that can be trusted."""

from ortperf.version import VERSION

# Every worker process imports this module, so each public name is loaded from its own module on first use.
# Type checkers read __init__.pyi, which 'make schema' writes.
_NAMES_BY_MODULE = {
    "studies.bindings.measure": ["Bindings"],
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
    "schema.aliases": ["ModelSource", "Vary"],
    "schema.budgets": ["Objective"],
    "schema.keywords": ["SessionKeywords"],
    "schema.plan": ["Plan", "Case"],
    "schema.measurement": ["Measurement", "Replicate", "Block"],
    "schema.summary": ["Summary"],
    "schema.case_summary": ["CaseSummary"],
    "schema.comparison": ["Comparison"],
    "schema.estimate": ["Estimate"],
    "schema.findings": ["Finding"],
}
_MODULES = {name: module for module, names in _NAMES_BY_MODULE.items() for name in names}

__version__ = VERSION


def _import(module: str) -> object:
    from importlib import import_module

    return import_module(f"ortperf.{module}")


def _modules() -> dict[str, str]:
    """The module of each public name. Those of the studies follow from the catalogue."""
    studies = _import("studies.catalog").FUNCTIONS
    functions = {name: f"studies.{name}.measure" for name in studies}
    return functions | _MODULES | {f"{name.title()}Keywords": "schema.keywords" for name in studies}


def __getattr__(name: str) -> object:
    if name == "__all__":
        return list(_modules())
    if name in _MODULES:
        globals()[name] = getattr(_import(_MODULES[name]), name)
    elif name.startswith("_") or name not in _modules():
        raise AttributeError(f"module 'ortperf' has no attribute {name!r}")
    else:
        globals()[name] = getattr(_import(_modules()[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*_modules(), "__version__"]
