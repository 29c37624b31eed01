"""Reads the runtime's profile."""

import json
from collections import Counter
from pathlib import Path

from ortperf.runtime.providers import short_name


def nodes_by_provider(path: str) -> dict[str, int]:
    events = json.loads(Path(path).read_bytes().decode(errors="replace"), strict=False)
    nodes = {each["name"]: each["args"]["provider"] for each in events if each["name"].endswith("_kernel_time")}
    return dict(Counter(map(short_name, nodes.values())))
