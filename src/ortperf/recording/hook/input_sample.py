"""A fair sample of one model's calls, kept on disk as the program runs.

Each call draws a random ticket, and those with the lowest tickets are kept. So the samples of several processes can
be merged in the same way, and a sample stays fair whenever the program ends.
"""

from __future__ import annotations

import heapq
import os
import random


class InputSample:
    def __init__(self, folder: str, seed: str, most_calls: int, most_bytes: int) -> None:
        self.draw = random.Random(seed).random
        self.highest_ticket = 1.0 if most_calls else 0.0  # Only a call with a lower one joins.
        self.folder = folder
        self._most_calls = most_calls
        self._most_bytes = most_bytes
        self._kept: list[tuple[float, int, str]] = []  # A heap of negated tickets, with each file's size and path.
        self._bytes = 0

    def add(self, ticket: float, draft: str, name: str) -> None:
        """Takes over a file. It may push others out, or be pushed out itself."""
        if ticket >= self.highest_ticket:  # Another thread has lowered that meanwhile.
            os.remove(draft)
            return
        path = os.path.join(self.folder, f"{ticket:.18f}-{name}")
        size_bytes = os.path.getsize(draft)
        os.replace(draft, path)
        heapq.heappush(self._kept, (-ticket, size_bytes, path))
        self._bytes += size_bytes
        while len(self._kept) > self._most_calls or self._bytes > self._most_bytes:
            negated_ticket, size_bytes, path = heapq.heappop(self._kept)
            self.highest_ticket = -negated_ticket
            self._bytes -= size_bytes
            os.remove(path)
