"""Several processes that serve as one, as the workers of a web server do. Each has its own session."""

import copy
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ortperf.engine.runner import Profile, Runner, StartRunner, Timing, TimingInterrupted
from ortperf.schema.measurement import Block, Queue
from ortperf.schema.plan import Case
from ortperf.worker import protocol

Reply = TypeVar("Reply")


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


class Fleet:
    """A Runner. Counts and memory are summed; whatever is the same in every process is asked of the first."""

    def __init__(self, case: Case, timeout_s: float | None, start_runner: StartRunner) -> None:
        self._runners: list[Runner] = []
        self._rotation_length = 1
        self._latest: list[Timing] = []  # Of each process.
        self._threads = ThreadPoolExecutor(case.traffic.processes)
        try:
            for _ in range(case.traffic.processes):
                self._runners.append(start_runner(case, timeout_s))
        except BaseException:
            self.close()
            raise
        self._first = self._runners[0]

    def _together(self, work: Callable[[int], Reply], count: int | None = None) -> list[Reply]:
        """`work` gets the index of a process. This thread serves the first, so that Ctrl-C reaches it."""
        others = [self._threads.submit(work, index) for index in range(1, count or len(self._runners))]
        return [work(0), *(other.result() for other in others)]

    def wait_until_started(self) -> protocol.Started:
        started = self._together(lambda index: self._runners[index].wait_until_started())
        rss_bytes = sum(one.rss_bytes for one in started)
        return protocol.Started(runtime_version=started[0].runtime_version, rss_bytes=rss_bytes)

    def load(self, threads: int, record_placement: bool) -> protocol.Loaded:
        loaded = self._together(lambda index: self._runners[index].load(threads, record_placement))
        return protocol.Loaded(
            load_ns=max(one.load_ns for one in loaded),
            rss_bytes=sum(one.rss_bytes for one in loaded),
            cpu_ns=sum(one.cpu_ns or 0 for one in loaded),
            warnings=loaded[0].warnings,
        )

    def feed(self, rotation: list[int]) -> None:
        self._rotation_length = len(rotation)
        self._together(lambda index: self._runners[index].feed(rotation))

    def _share_of(self, request: protocol.Time, index: int, count: int) -> protocol.Time:
        """One process's part of the runs, the rate and the data sets."""
        share = copy.copy(request)
        share.capacity = max(1, request.capacity // count)
        share.rate = request.rate and request.rate / count
        share.arrival_seed = request.arrival_seed + index
        if request.runs:
            share.runs = len(range(index, request.runs, count))
            share.first_run += sum(len(range(earlier, request.runs, count)) for earlier in range(index))
        else:
            share.first_run += index * self._rotation_length // count
        return share

    def time(self, request: protocol.Time) -> Timing:
        """Runs on named data sets warm a process up, so every process makes all of them."""
        is_shared = not request.data_sets
        count = min(len(self._runners), request.runs or len(self._runners)) if is_shared else len(self._runners)

        def time_one(index: int) -> Timing:
            return self._runners[index].time(self._share_of(request, index, count) if is_shared else request)

        try:
            timings = self._together(time_one, count)
        except TimingInterrupted:  # One process's runs would pass for those of all.
            raise KeyboardInterrupt from None
        self._latest = [*timings, *self._latest[count:]]
        return Timing(
            block=merged_block([timing.block for timing in timings]) if is_shared else timings[0].block,
            session_runs=timings[0].session_runs,
            process_cpu_ns=sum(timing.process_cpu_ns for timing in self._latest),
            peak_rss_bytes=sum(timing.peak_rss_bytes for timing in self._latest),
        )

    def end_profile(self, timed_runs: Collection[int]) -> Profile:
        return self._first.end_profile(timed_runs)

    def save_outputs(self, request: protocol.SaveOutputs) -> None:
        self._first.save_outputs(request)

    def rehearse(self, steps: int, path: str, tokens: list[list[int]] | None = None) -> None:
        self._first.rehearse(steps, path, tokens)

    def placement(self) -> protocol.Placement:
        return self._first.placement()

    @property
    def process_id(self) -> int:
        return self._first.process_id

    def device_identity(self) -> protocol.DeviceIdentity:
        return self._first.device_identity()

    def arena_statistics(self) -> dict[str, str]:
        statistics = [runner.arena_statistics() for runner in self._runners]
        numbers = [key for key, text in statistics[0].items() if text.isdecimal()]
        return {key: str(sum(int(one[key]) for one in statistics)) for key in numbers}

    def split_run(self, data_set: int, repeats: int) -> protocol.RunParts:
        return self._first.split_run(data_set, repeats)

    def keep_on(self, cpu: int) -> None:
        for runner in self._runners:
            runner.keep_on(cpu)

    def set_suspended(self, suspended: bool) -> None:
        for runner in self._runners:
            runner.set_suspended(suspended)

    def close(self) -> None:
        for runner in self._runners:
            runner.close()
        self._threads.shutdown(wait=False)
