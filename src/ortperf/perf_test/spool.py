"""The file that holds a row for every timed run. It is mapped, since a long run of a tiny model makes gigabytes."""

import mmap
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from pathlib import Path

# SpoolRow in runtime/_loop.pyx: an int64, a float32 and a uint32.
_ROW_BYTES = 16
_PERCENTILES = {"P50": 0.5, "P90": 0.9, "P95": 0.95, "P99": 0.99, "P999": 0.999}


class Spool:
    """Each attribute is a column, with a number for each of the first `count` runs."""

    def __init__(self, path: Path, count: int) -> None:
        with path.open("rb") as file:
            rows = memoryview(mmap.mmap(file.fileno(), count * _ROW_BYTES, access=mmap.ACCESS_READ))
        self.latencies_ns = rows.cast("q")[::2]
        self.submissions_ns = rows.cast("f")[2::4]
        self.data_sets = rows.cast("I")[3::4]


class Distribution:
    """Latencies, counted by value. A clock gives few distinct values, so this stays small after any number of runs."""

    def __init__(self, latencies_ns: Iterable[int]) -> None:
        self._counts = Counter(latencies_ns)
        self.count = self._counts.total()

    @property
    def mean_s(self) -> float:
        return sum(latency_ns * count for latency_ns, count in self._counts.items()) / self.count / 1e9

    def order_statistics_s(self) -> dict[str, float]:
        """The extremes and the percentiles. As in the original, percentile q is sorted[floor(n * q)]."""
        ranks = {"Min": 0, "Max": self.count - 1}
        for name, level in _PERCENTILES.items():
            ranks[name] = int(self.count * level)
        values_ns = sorted(self._counts)
        runs_up_to = list(accumulate(self._counts[value_ns] for value_ns in values_ns))
        return {name: values_ns[bisect_right(runs_up_to, rank)] / 1e9 for name, rank in ranks.items()}
