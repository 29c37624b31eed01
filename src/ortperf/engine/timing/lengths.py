"""How long a round times, and how many runs a turn has. These are pure rules: nothing here runs or records."""

import math
from collections.abc import Sequence

from ortperf.analysis.rounds import ROUNDS_FOR_OWN_SPREAD, requests_to_fill_queue
from ortperf.engine.jobs import Job
from ortperf.schema.options import Stopping
from ortperf.schema.plan import Case
from ortperf.worker.protocol import MOST_FIRST_TOKENS

LONGEST_BLOCK_NS = 250_000_000  # Bounds what a crash loses, and how stale the progress display gets.
SETTLE_NS = 1_000_000  # A pause cools the caches and lets threads sleep, so this much running after it is not timed.
PAUSE_SETTLE_NS = 200_000  # Enough for one thread that was only stopped for a moment.
COLD_CACHE_NS = 200_000_000  # A run longer than this does not notice that another process has had the caches.
CYCLES_FOR_BOTH_ORDERS = 2  # The second cycle reverses the first.

_POOL_FACTOR = 4  # A thread pool that wakes needs longer to spread over the CPUs, so it settles and runs for longer.
# A last-level cache takes back a model's weights over several runs. A model that runs for longer does not fit in it.
_RUNS_TO_REFILL_CACHES = 4.5
_LONGEST_REFILL_NS = 8_000_000
_LONGER_SETTLES_NS = (32_000_000, 128_000_000, 500_000_000)
_SETTLES_IN_LIMIT = 20
_TURN_NS = 4_000_000  # Short enough that neighbouring turns see the same machine.
_SHORTEST_TURN_NS = 1_000_000  # A switch itself takes a fraction of this.
_SETTLE_TO_TURN = 4  # The machine drifts, so more turns gain more than longer ones, though more runs are thrown away.
_MOST_TURNS_IN_LIMIT = 10_000
_RUNS_PER_CALLER_IN_BLOCK = 20  # Callers finish unevenly at a Block's end, which must stay a small part of it.
_RUNS_PER_CALLER_IN_TURN = 5

_LONE_ROUNDS_IN_LIMIT = 50  # A lone Case's round times for at least the limit divided by this.
_SHORTEST_TIMING_NS = 20_000_000  # Even if preparing has used up the limit, a fast model gets more than one run.
_PASS_ROUNDS_IN_LIMIT = 5  # A round grows toward a whole pass over the data sets while this many still fit the limit.
_PASS_TO_PREPARATION = 2  # Or, where that is more, until it times for this many times its preparation.
_CYCLES_FOR_MEDIAN = 5  # With fewer in a round, a stall or two would move their median.
_CHEAP_ROUNDS_IN_LIMIT = 20  # A round has those cycles if this many such rounds fit the limit.
_USUAL_SPREAD_RATIO = 6  # Of a cycle's ratio over a round's, until the rounds have shown it.
_LEAST_ROUNDS_IN_LIMIT = 14
_PREPARATION_MARGIN = 1.2  # The next round may take a little longer to prepare than this one did.

_LONE_WARMUP_SHARE = 1 / 10  # Of the time limit.
_PAIRED_WARMUP_SHARE = 1 / 80  # Less, since every turn begins with untimed runs anyway.

_FIRST_TOKEN_SHARE = 0.5  # Of a generation's time, which further first tokens may add to it.
_FEWEST_FIRST_TOKENS = 2
_SLOW_GENERATION_NS = 100_000_000

_OPEN_LOOP_NS = 1_000_000_000  # The shortest round of an open loop, so that queues can form.
_OPEN_LOOP_REQUESTS = 5  # A round also lasts long enough to expect this many requests.
_OPEN_LOOP_ROUNDS_IN_LIMIT = 20
_FILLS_IN_ROUND = 40


def limit_ns(stopping: Stopping) -> int:
    return int(stopping.max_time * 1e9)


def stretch_ns(stopping: Stopping) -> int:
    """How far the time limit may be passed to reach three rounds and a usable interval."""
    return max(0, int((stopping.stretch_to or 0) * 1e9) - limit_ns(stopping))


def longest_warmup_ns(job: Job) -> int:
    share = _LONE_WARMUP_SHARE if len(job.members) == 1 else _PAIRED_WARMUP_SHARE
    return int(share * max(job.stopping.max_time, job.stopping.duration or 0) * 1e9)


def block_ns(latency_ns: int, callers: int) -> int:
    """The length of a lone Case's Block."""
    return max(LONGEST_BLOCK_NS, _RUNS_PER_CALLER_IN_BLOCK * latency_ns if callers > 1 else 0)


def turn_ns(stopping: Stopping, has_pools: bool, measured_settle_ns: int | None) -> int:
    """Once the cost of a switch is known, a turn is as short as that allows, and as keeps the Blocks few."""
    usual_ns = _TURN_NS * (_POOL_FACTOR if has_pools else 1)
    if measured_settle_ns is None:
        return usual_ns
    shortest_ns = max(
        _SHORTEST_TURN_NS * (_POOL_FACTOR if has_pools else 1), limit_ns(stopping) // _MOST_TURNS_IN_LIMIT
    )
    return min(usual_ns, max(shortest_ns, measured_settle_ns // _SETTLE_TO_TURN))


def runs_in_turn(cases: Sequence[Case], latencies_ns: Sequence[int], least_ns: int, same_count: bool) -> list[int]:
    """For each Case, the runs that fill one turn. With `same_count`, all get as many as the slowest."""
    slowest_ns = max(latencies_ns)
    length_ns = max(slowest_ns, least_ns)
    if any(case.traffic.all_callers > 1 for case in cases):
        length_ns = max(length_ns, _RUNS_PER_CALLER_IN_TURN * slowest_ns)
    if same_count:
        most_callers = max(case.traffic.all_callers for case in cases)
        return [length_ns // slowest_ns * most_callers] * len(cases)
    return [
        length_ns // latency_ns * case.traffic.all_callers for case, latency_ns in zip(cases, latencies_ns, strict=True)
    ]


def settle_ns(latency_ns: int, has_pools: bool) -> int:
    """How long a turn runs untimed, at least once, until less is shown to do. Long runs need none."""
    if latency_ns >= COLD_CACHE_NS:
        return 0
    refill_ns = min(int(_RUNS_TO_REFILL_CACHES * latency_ns), _LONGEST_REFILL_NS)
    return max(SETTLE_NS * (_POOL_FACTOR if has_pools else 1), refill_ns)


def longer_settles_ns(stopping: Stopping) -> list[int]:
    """What to try, in turn, for a Case that is still slow after the usual untimed runs."""
    return [settle_ns for settle_ns in _LONGER_SETTLES_NS if settle_ns <= limit_ns(stopping) // _SETTLES_IN_LIMIT]


def least_cycles(stopping: Stopping, slowest_ns: int, cycle_ns: int) -> int:
    """The cycles that a round has even if it then passes its planned length."""
    if slowest_ns >= COLD_CACHE_NS:
        return 1
    affordable = limit_ns(stopping) // _CHEAP_ROUNDS_IN_LIMIT // cycle_ns
    return max(CYCLES_FOR_BOTH_ORDERS, min(_CYCLES_FOR_MEDIAN, affordable))


def first_tokens_alone(generation_ns: int, first_token_ns: int) -> int:
    """A slow generation gives few first tokens, so it is followed by some more, unless it is little else."""
    if generation_ns < max(_SLOW_GENERATION_NS, _FEWEST_FIRST_TOKENS * first_token_ns):
        return 0
    return max(_FEWEST_FIRST_TOKENS, min(MOST_FIRST_TOKENS, int(_FIRST_TOKEN_SHARE * generation_ns / first_token_ns)))


def shortest_open_loop_ns(rate: float) -> int:
    return int(max(_OPEN_LOOP_NS, _OPEN_LOOP_REQUESTS * 1e9 / rate))


def shortest_timing_ns(stopping: Stopping, cases: Sequence[Case], latencies_ns: Sequence[int]) -> int:
    """The least timing that makes a round worth its preparation."""
    if rate := cases[0].traffic.rate:
        return max(_OPEN_LOOP_NS, min(shortest_open_loop_ns(rate), limit_ns(stopping)))
    if len(cases) == 1:
        return latencies_ns[0]
    if max(latencies_ns) >= COLD_CACHE_NS:
        return sum(latencies_ns)
    return CYCLES_FOR_BOTH_ORDERS * sum(
        max(_TURN_NS, latency_ns) + max(settle_ns(latency_ns, False), latency_ns) for latency_ns in latencies_ns
    )


def lone_timing_ns(stopping: Stopping, preparation_ns: int) -> int:
    """Precision comes from rounds, so they are short."""
    return max(preparation_ns // 2, limit_ns(stopping) // _LONE_ROUNDS_IN_LIMIT)


def paired_timing_ns(job: Job, preparation_ns: int, cycle_ns: int) -> int:
    """The length that gives the narrowest interval in a given time (Kalibera and Jones, 2013).

    An interval from few rounds is wide whatever they cost, so enough of them must fit the limit.
    """
    best_ns = (job.cycle_over_round_spread or _USUAL_SPREAD_RATIO) * math.sqrt(preparation_ns * cycle_ns)
    return int(min(best_ns, max(preparation_ns, limit_ns(job.stopping) // _LEAST_ROUNDS_IN_LIMIT - preparation_ns)))


def open_loop_timing_ns(stopping: Stopping, rate: float, utilisation: float) -> int:
    """A round starts with an empty queue. Near capacity that takes long to fill, so the round grows."""
    filling_ns = int(requests_to_fill_queue(utilisation) / rate * 1e9) if utilisation < 1 else 0
    longest_ns = limit_ns(stopping) // (ROUNDS_FOR_OWN_SPREAD + 1)
    return max(limit_ns(stopping) // _OPEN_LOOP_ROUNDS_IN_LIMIT, min(_FILLS_IN_ROUND * filling_ns, longest_ns))


def pass_timing_ns(stopping: Stopping, preparation_ns: int, pass_ns: int) -> int:
    """As much of one pass over the data sets as a round can afford."""
    affordable_ns = max(
        _PASS_TO_PREPARATION * preparation_ns, limit_ns(stopping) // _PASS_ROUNDS_IN_LIMIT - preparation_ns
    )
    return min(pass_ns, affordable_ns)


def fit_to_limit(job: Job, left_ns: int, wanted_ns: int, shortest_ns: int, preparation_ns: int) -> int:
    """How long this round times, so that three rounds fit if they can, and the last round uses up the limit."""
    wanted_ns = max(wanted_ns, shortest_ns)
    rounds_owed = ROUNDS_FOR_OWN_SPREAD - 1 - job.round
    room_ns = left_ns + job.stretch_ns
    next_round_ns = int(_PREPARATION_MARGIN * preparation_ns) + shortest_ns
    later_rounds = min(rounds_owed, (room_ns - shortest_ns) // next_round_ns)
    if 0 < later_rounds < rounds_owed:
        return shortest_ns  # The estimates are rough, and a third round may still fit.
    if later_rounds > 0:
        spare_ns = room_ns - shortest_ns - later_rounds * next_round_ns
        return min(wanted_ns, shortest_ns + spare_ns // (1 + later_rounds))
    if left_ns - wanted_ns >= next_round_ns:
        return wanted_ns
    least_ns = min(_SHORTEST_TIMING_NS, limit_ns(job.stopping) // _LONE_ROUNDS_IN_LIMIT)
    return max(least_ns, left_ns, min(wanted_ns, room_ns))
