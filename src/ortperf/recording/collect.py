"""Merges what the hook left behind in each process."""

import array
import contextlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ortperf.recording.hook.call_log import BUSY_SLOT, COUNTS_FILE, SAMPLING_SLOT, SLOTS_FILE
from ortperf.recording.options import SessionDescription
from ortperf.schema.recording import Reach

_FURTHEST_FIRST: tuple[Reach, ...] = ("genai", "runtime", "python")


class SampledCall(NamedTuple):
    ticket: float
    process: int
    number: int
    file: Path


@dataclass
class ModelUse:
    """A model with one set of options."""

    session: SessionDescription
    sessions: int = 0
    load_ns: int = 0
    calls: int = 0
    run_ns: int = 0
    processes: int = 0
    calls_by_shapes: Counter[str] = field(default_factory=Counter)  # The shapes are JSON.
    sampled: list[SampledCall] = field(default_factory=list)

    def fair_sample(self, most_calls: int, most_bytes: int) -> list[SampledCall]:
        """The lowest tickets of all processes that fit, in the order of the calls."""
        kept = []
        for call in sorted(self.sampled)[:most_calls]:
            most_bytes -= call.file.stat().st_size
            if most_bytes < 0:
                break
            kept.append(call)
        return sorted(kept, key=lambda call: (call.process, call.number))


@dataclass
class Collected:
    reach: Reach
    uses: dict[str, ModelUse] = field(default_factory=dict)  # By the session's description.
    busy_ns: int = 0  # Summed over the processes.
    sampling_ns: int = 0
    notes: list[str] = field(default_factory=list)


def _lines(folder: Path) -> Iterator[dict[str, Any]]:
    """A kill may have come before the first line, or in the middle of the last."""
    with contextlib.suppress(FileNotFoundError, json.JSONDecodeError):
        yield from map(json.loads, (folder / SLOTS_FILE).read_bytes().splitlines())


def _sampled_calls(folder: Path, process: int) -> Iterator[SampledCall]:
    for file in folder.glob("*"):
        ticket, number = file.stem.split("-")
        yield SampledCall(float(ticket), process, int(number), file)


def _add_process(collected: Collected, folder: Path, process: int) -> None:
    lines = list(_lines(folder))
    if not lines:
        return
    numbers = array.array("q", (folder / COUNTS_FILE).read_bytes())
    counts, totals_ns = numbers[::2], numbers[1::2]
    collected.busy_ns += totals_ns[BUSY_SLOT]
    collected.sampling_ns += totals_ns[SAMPLING_SLOT]
    uses_by_slot = {}
    for line in lines:
        slot = line.get("slot", 0)
        if "note" in line:
            collected.notes.append(line["note"])
        elif "model" in line:
            session = msgspec.convert(json.loads(line["model"]), SessionDescription)
            use = uses_by_slot[slot] = collected.uses.setdefault(line["model"], ModelUse(session))
            use.sessions += counts[slot]
            use.load_ns += totals_ns[slot]
            use.processes += bool(counts[slot])
            use.sampled += _sampled_calls(folder / f"samples-{slot}", process)
        else:
            use = uses_by_slot[line["calls_of"]]
            use.calls += counts[slot]
            use.run_ns += totals_ns[slot]
            if "shapes" in line and counts[slot]:
                use.calls_by_shapes[json.dumps(line["shapes"], sort_keys=True)] += counts[slot]


def collect(log_folder: Path) -> Collected:
    marks = {file.stem for file in log_folder.glob("*.mark")}
    collected = Collected(next((reach for reach in _FURTHEST_FIRST if reach in marks), "no-python"))
    if "fault" in marks:
        collected.notes.append("The hook could not be put on the program's onnxruntime. It needs Python 3.9 or newer.")
    folders = {int(folder.name.removeprefix("process-")): folder for folder in log_folder.glob("process-*")}
    for process, folder in sorted(folders.items()):
        _add_process(collected, folder, process)
    return collected
