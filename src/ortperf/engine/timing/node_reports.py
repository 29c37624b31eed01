"""Asks a Case's process where its nodes ran, and how long each took."""

from collections.abc import Collection

from msgspec.structs import replace

from ortperf.engine.runners.driver import Driver
from ortperf.engine.runners.interface import Runner
from ortperf.files import scratch_folder
from ortperf.schema.measurement import NodeTime
from ortperf.schema.options import SessionOptions
from ortperf.schema.plan import Case
from ortperf.worker import protocol


def end_profile(driver: Driver[Runner], case: Case, timed_runs: Collection[int]) -> tuple[str, list[NodeTime]]:
    """The profile's file, and its nodes if the Case asks for those. Runs are numbered from the session's first."""
    files = driver.ask(protocol.EndProfile())
    if not all(files) or not case.session.read_profile:
        return files[0], []
    from ortperf.analysis.profile.traces import node_times  # Few measurements need it.

    runs_by_file = {file: case.workload.session_runs(model, timed_runs) for model, file in enumerate(files)}
    timed_files = [file for file, runs in runs_by_file.items() if runs]
    same_data = case.workload.sets == 1
    nodes = [node for file in timed_files for node in node_times(file, runs_by_file[file], same_data)]
    return timed_files[0] if timed_files else files[0], nodes


def read_placement(driver: Driver[Runner], case: Case, session: SessionOptions) -> protocol.Placement:
    """It may replace the session, so it comes last."""
    placement = driver.ask(protocol.ReadPlacement())
    if not placement.nodes_by_provider and session.provider != "cpu" and case.workload.is_one_run:
        placement.nodes_by_provider = _placement_from_profile(driver, case, session)
    return placement


def _placement_from_profile(driver: Driver[Runner], case: Case, session: SessionOptions) -> dict[str, int]:
    """Before runtime 1.24 only a profile tells where nodes run, so a second session makes one."""
    from ortperf.analysis.profile.traces import nodes_by_provider

    with scratch_folder() as folder:
        driver.load([case.model.path], replace(session, profile_prefix=f"{folder}/", optimised_path=None))
        driver.ask(protocol.RunOnce(data_file=case.workload.file))
        return nodes_by_provider(driver.ask(protocol.EndProfile())[0])
