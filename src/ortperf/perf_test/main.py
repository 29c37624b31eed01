"""The drop-in `onnxruntime_perf_test`: a front end to the same Plan and engine.

It must be quick on a tiny model, so each branch imports only what it needs.
"""

from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.kept_runner import KeptRunner
from ortperf.engine.runners.parent_worker import ParentWorker
from ortperf.engine.runners.process import WorkerProcess
from ortperf.errors import UsageError
from ortperf.perf_test.flags import parse
from ortperf.perf_test.options import options_from
from ortperf.schema.options import SessionOptions
from ortperf.version import VERSION


def _list_devices(session: SessionOptions) -> None:
    from ortperf.engine import probes
    from ortperf.perf_test.output import device_lines
    from ortperf.runtime.options import resolve_options

    resolved, _ = resolve_options(session)
    for line in device_lines(probes.devices(resolved)):
        print(line)


def _split_paths(paths: list[str]) -> tuple[str, str | None]:
    """The model's path, and the result file's if there is one."""
    if len(paths) == 1:
        return paths[0], None
    if len(paths) == 2:
        return paths[0], paths[1]
    raise UsageError(f"Give a model path and at most one result file, not {len(paths)} paths. -h lists the options.")


def invoke(words: list[str], parent: ParentWorker | None = None) -> int:
    """Runs the command with these arguments, and returns its exit code. The model runs in `parent`, if given."""
    arguments, paths = parse(words)
    if arguments.help:
        from ortperf.perf_test.help import help_text

        print(help_text())
        return 0
    if arguments.version:
        print(f"onnxruntime_perf_test, from ortperf {VERSION}")
        return 0
    options = options_from(arguments)
    if arguments.list_devices:
        _list_devices(options.session)
        return 0
    model_path, result_path = _split_paths(paths)
    runner = KeptRunner(WorkerProcess(options.session, (lambda _: parent) if parent else None))
    try:
        worker = Driver(runner, options.session, options.stopping.timeout)
        from ortperf.perf_test.benchmark import benchmark  # Meanwhile the worker loads the runtime.

        return benchmark(model_path, result_path, arguments, options, worker, words)
    finally:
        runner.end()
