"""Several processes that serve as one, as the workers of a web server do. Each has its own session."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, cast

import msgspec

from ortperf.engine.runners.interface import Reply, Runner, StartRunner
from ortperf.schema.measurement import Block, Queue
from ortperf.schema.plan import Case
from ortperf.worker import protocol


def _thinned(samples: list[int], kept_share: float, count: int) -> list[int]:
    """Evenly spaced ones, so that they are `kept_share` of the `count` runs that they come from."""
    kept = min(len(samples), max(1, round(kept_share * count)))
    return [samples[place * len(samples) // kept] for place in range(kept)]


def _merged_queue(queues: Sequence[Queue]) -> Queue:
    return Queue(
        unfinished=sum(queue.unfinished for queue in queues),
        service_total_ns=sum(queue.service_total_ns for queue in queues),
        service_max_ns=max(queue.service_max_ns for queue in queues),
        service_ns=[time_ns for queue in queues for time_ns in queue.service_ns],
        waiting_ns=[time_ns for queue in queues for time_ns in queue.waiting_ns],
        lateness_ns=[time_ns for queue in queues for time_ns in queue.lateness_ns],
    )


def merged_block(blocks: Sequence[Block]) -> Block:
    """Of Blocks that ran at the same time. Each of its samples stands for equally many runs."""
    kept_share = min(len(block.samples_ns) / block.count for block in blocks)
    queues = [block.queue for block in blocks if block.queue]
    return Block(
        count=sum(block.count for block in blocks),
        total_ns=sum(block.total_ns for block in blocks),
        min_ns=min(block.min_ns for block in blocks),
        max_ns=max(block.max_ns for block in blocks),
        wall_ns=max(block.wall_ns for block in blocks),
        cpu_ns=sum(block.cpu_ns for block in blocks),
        samples_ns=[sample for block in blocks for sample in _thinned(block.samples_ns, kept_share, block.count)],
        data_sets=[index for block in blocks for index in _thinned(block.data_sets, kept_share, block.count)],
        queue=_merged_queue(queues) if queues else None,
    )


def _merged_start(replies: Sequence[protocol.Started]) -> protocol.Started:
    rss_bytes = sum(reply.rss_bytes for reply in replies)
    return protocol.Started(runtime_version=replies[0].runtime_version, rss_bytes=rss_bytes)


def _merged_load(replies: Sequence[protocol.Loaded]) -> protocol.Loaded:
    return protocol.Loaded(
        load_ns=max(reply.load_ns for reply in replies),
        rss_bytes=sum(reply.rss_bytes for reply in replies),
        cpu_ns=sum(reply.cpu_ns or 0 for reply in replies),
        warnings=replies[0].warnings,
    )


def _merged_arenas(replies: Sequence[dict[str, str]]) -> dict[str, str]:
    numbers = [key for key, text in replies[0].items() if text.isdecimal()]
    return {key: str(sum(int(reply[key]) for reply in replies)) for key in numbers}


# The requests that every process gets, each with the function that makes one reply of theirs.
_MERGERS: dict[type, Callable[[Sequence[Any]], object]] = {
    protocol.Start: _merged_start,
    protocol.Load: _merged_load,
    protocol.Feed: lambda replies: None,
    protocol.ReadArena: _merged_arenas,
}


class ProcessGroup:
    """A Runner. Counts and memory are summed; whatever is the same in every process is asked of the first."""

    def __init__(self, case: Case, start_runner: StartRunner) -> None:
        self._runners: list[Runner] = []
        self._rotation_length = 1
        self._latest: list[protocol.Timed] = []  # Of each process.
        try:
            for _ in range(case.traffic.processes):
                self._runners.append(start_runner(case))
        except BaseException:
            self.close()
            raise

    @property
    def process_ids(self) -> list[int]:
        return [pid for runner in self._runners for pid in runner.process_ids]

    def submit(self, request: protocol.Request[Reply], limit_s: float | None) -> Callable[[], Reply]:
        if isinstance(request, protocol.Time):
            return cast(Callable[[], Reply], self._submit_timing(request, limit_s))
        if isinstance(request, protocol.Feed):
            self._rotation_length = len(request.rotation)
        merge = _MERGERS.get(type(request))
        if merge is None:
            return self._runners[0].submit(request, limit_s)
        waits = [runner.submit(request, limit_s) for runner in self._runners]
        return lambda: cast(Reply, merge([wait() for wait in waits]))

    def _share_of(self, request: protocol.Time, index: int, count: int) -> protocol.Time:
        """One process's part of the runs, the rate and the data sets."""
        share = copy.copy(request)
        share.capacity = max(1, request.capacity // count)
        share.rate = request.rate and request.rate / count
        share.arrival_seed = request.arrival_seed + index
        share.arrival_lead = (count - 1 - index) / count
        if request.runs:
            share.runs = len(range(index, request.runs, count))
            share.first_run += sum(len(range(earlier, request.runs, count)) for earlier in range(index))
        else:
            share.first_run += index * self._rotation_length // count
        return share

    def _submit_timing(self, request: protocol.Time, limit_s: float | None) -> Callable[[], protocol.Timed]:
        """Runs on named data sets warm a process up, so every process makes all of them."""
        requests = [request] * len(self._runners)
        if not request.data_sets:
            count = min(len(self._runners), request.runs or len(self._runners))
            requests = [self._share_of(request, index, count) for index in range(count)]
        waits = [runner.submit(share, limit_s) for runner, share in zip(self._runners, requests, strict=False)]
        return lambda: self._merged_timing([wait() for wait in waits], is_shared=not request.data_sets)

    def _merged_timing(self, replies: list[protocol.Timed], is_shared: bool) -> protocol.Timed:
        self._latest = [*replies, *self._latest[len(replies) :]]
        merged = copy.copy(replies[0])
        merged.process_cpu_ns = sum(reply.process_cpu_ns for reply in self._latest)
        merged.peak_rss_bytes = sum(reply.peak_rss_bytes for reply in self._latest)
        merged.rss_bytes = sum(reply.rss_bytes for reply in self._latest)
        if not all(reply.block for reply in replies):
            merged.block = None
        elif is_shared:
            blocks = [msgspec.convert(reply.block, Block) for reply in replies]
            merged.block = msgspec.to_builtins(merged_block(blocks))
        return merged

    def stop_timing(self) -> None:
        """Gives nothing, since one process's runs would pass for those of all."""

    def keep_on(self, cpu: int) -> None:
        for runner in self._runners:
            runner.keep_on(cpu)

    def set_suspended(self, suspended: bool) -> None:
        for runner in self._runners:
            runner.set_suspended(suspended)

    def close(self) -> None:
        for runner in self._runners:
            runner.close()
