"""The engine's end of a worker: one Case in one fresh process, filling in its Replicate."""

import tempfile
from typing import Any

import msgspec

from ortperf.analysis.traces import node_times, nodes_by_provider
from ortperf.engine.host import choose_threads
from ortperf.engine.process import Hung
from ortperf.engine.remote import Remote
from ortperf.errors import RuntimeFailure
from ortperf.runtime.arrays import Value, read_arrays
from ortperf.runtime.opening import RECORD_PLACEMENT
from ortperf.schema.measurement import Block, Replicate
from ortperf.schema.plan import Case

_REPLY_SLACK_S = 0.5


class Worker:
    """Every method raises RuntimeFailure if the process fails. `cut_short` holds a Block that Ctrl-C ended."""

    cut_short: Block | None = None
    cpu_ns = 0  # In all its runs, timed or not.

    def __init__(self, case: Case, replicate: Replicate, timeout_s: float | None) -> None:
        self.case, self.replicate, self._timeout_s = case, replicate, timeout_s
        self._runs, self._first_runs = 0, list[tuple[int, Block]]()  # Where each Block begins among all the runs.
        self._process = Remote(case.session, timeout_s)

    def _note(self, facts: dict[str, object]) -> None:
        for name, value in facts.items():
            setattr(self.replicate, name, value)

    def wait_until_started(self) -> None:
        self._note(self._process.started())

    def open(self) -> None:
        self._threads, self.replicate.threads = choose_threads(self.case.session.threads, self.replicate.machine)
        config = ({RECORD_PLACEMENT: "1"} if self.replicate.round == 0 else {}) | self.case.session.config
        self._note(self._process.open(self.case.model.path, threads=self._threads, config=config))

    def feed(self, first_run: int) -> None:
        """`first_run` says which data set comes first."""
        data, callers = self.case.workload.file, self.case.traffic.callers
        self._process.ask("Reading the inputs", "feed", data=data, callers=callers, first_run=first_run)

    def time(
        self,
        runs: int | None,
        duration_ns: int,
        capacity: int,
        skip: int = 0,
        spool: str | None = None,
        arrival_seed: int | None = None,
    ) -> Block:
        """Times until `runs` are done or `duration_ns` has passed, and at least once, after `skip` untimed runs.

        With a seed it is the Case's open loop, in which `runs` alone counts where it is given.
        """
        traffic, seconds, arrivals = self.case.traffic, duration_ns / 1e9, None
        if traffic.rate and arrival_seed is not None:
            arrivals = traffic.rate, traffic.arrivals == "poisson", arrival_seed
            seconds = 1.5 * (((runs or 0) + 20) / traffic.rate + (0 if runs else seconds))
        self._process.send(
            "time", runs=runs, duration_ns=duration_ns, skip=skip, capacity=capacity, spool=spool, arrivals=arrivals
        )
        limit_s = self._timeout_s and seconds + self._timeout_s * (2 if skip else 1) + _REPLY_SLACK_S
        try:
            block = self._block(self._process.receive(limit_s))
        except Hung as log:
            raise self._too_slow(str(log)) from None
        except KeyboardInterrupt:
            reply = self._process.last_words()
            self.cut_short = self._block(reply) if reply else None
            raise
        if block is None:
            raise RuntimeFailure("The worker was told to stop by SIGUSR1.")
        if self._timeout_s and (block.queue.service_max_ns if block.queue else block.max_ns) > self._timeout_s * 1e9:
            raise self._too_slow("")
        if self.case.session.read_profile:
            self._first_runs.append((self._runs + skip, block))
            self._runs += skip + block.count
        return block

    def _block(self, reply: dict[str, Any]) -> Block | None:
        self.cpu_ns += reply["cpu_ns"]
        self.replicate.peak_rss_bytes = reply["peak_rss_bytes"]
        return msgspec.convert(reply["block"], Block) if reply["block"]["samples_ns"] else None

    def _too_slow(self, log: str) -> RuntimeFailure:
        return RuntimeFailure(
            f"One inference passed the timeout of {self._timeout_s:g} s. If the model is that slow, raise --timeout; "
            f"if it loops, check the inputs that control the loop (--value).{log}"
        )

    def finish(self) -> None:
        """Ends the timed part. The runtime writes its profile now."""
        if self.case.session.profile_prefix:
            self.replicate.profile_file = self._process.ask("Writing the profile", "end_profile")
        if self.replicate.profile_file and self.case.session.read_profile:
            kept = {id(block) for block in self.replicate.blocks}
            timed = {first + at for first, block in self._first_runs if id(block) in kept for at in range(block.count)}
            self.replicate.nodes = node_times(self.replicate.profile_file, timed)

    def inspect(self, twice: bool) -> tuple[list[dict[str, Value]], list[dict[str, Value]]]:
        """Notes where the nodes ran. Returns the outputs for each data set and, if `twice`, those of one more run."""
        self._note(self._process.ask("Reading the nodes' placement", "placement"))
        with tempfile.TemporaryDirectory(prefix="ortperf-") as folder:

            def fetch(fresh: bool) -> list[dict[str, Value]]:
                self._process.ask("Reading the outputs", "save_outputs", path=f"{folder}/outputs", fresh=fresh)
                return read_arrays(f"{folder}/outputs")

            outputs = fetch(False), fetch(True) if twice else []
            if not self.replicate.nodes_by_provider and self.case.session.provider != "cpu":
                # Before 1.24 only a profile tells, so a second session makes one.
                self._process.open(
                    self.case.model.path, threads=self._threads, profile_prefix=f"{folder}/", optimised_path=None
                )
                self._process.ask("Profiling one run", "run_once", data=self.case.workload.file)
                self.replicate.nodes_by_provider = nodes_by_provider(self._process.ask("Profiling", "end_profile"))
        return outputs

    def keep_on(self, cpu: int) -> None:
        """Only where all the work is on one thread, so that nothing is lost by it."""
        session, threads = self.case.session, choose_threads(self.case.session.threads, self.replicate.machine)[1]
        if threads == self.case.traffic.callers == 1 and session.provider == "cpu" and not session.parallel:
            self._process.keep_on(cpu)

    def set_suspended(self, suspended: bool) -> None:
        self._process.set_suspended(suspended)

    def close(self) -> None:
        self._process.kill()
