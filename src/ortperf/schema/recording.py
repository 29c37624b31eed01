"""What `ortperf record` saw of a program."""

from typing import Any, Literal

from ortperf.schema.record import Record

# How far a program got toward a session that can be seen.
Reach = Literal["no-python", "python", "genai", "runtime"]


class RecordedShapes(Record, kw_only=True):
    inputs: dict[str, list[int]]
    calls: int


class RecordedModel(Record, kw_only=True):
    """One model file with one set of session options, over all the program's processes."""

    name: str  # Of its benchmark, and of its folder of data sets.
    path: str
    swapped_for: str | None = None  # The file that was loaded in its place.
    calls: int = 0
    run_s: float = 0.0
    load_s: float = 0.0
    share: float = 0.0  # Of the program's time, for its calls.
    options: dict[str, Any] = {}  # As keywords of `ortperf.run`.
    provider: str = "cpu"
    runtime_version: str = ""
    shapes: list[RecordedShapes] = []  # The commonest first. A model with very many has only the first that it met.
    sessions: int = 0
    processes: int = 0
    samples: int = 0  # The calls whose inputs are kept.
    sample_bytes: int = 0

    @property
    def swapped_label(self) -> str:
        return f"{self.name}, swapped"


class Recording(Record, kw_only=True):
    """One run of the program. The shares of the models, of loading, of sampling and of the rest add up to 1."""

    command: list[str]
    folder: str
    wall_s: float
    exit_code: int
    models: list[RecordedModel] = []  # The one with most time first.
    reach: Reach = "no-python"
    load_share: float = 0.0
    sampling_share: float = 0.0
    rest_share: float = 1.0
    notes: list[str] = []
    unused_swaps: list[str] = []  # The models that --swap names, and that the program never loaded.
    earlier: "Recording | None" = None  # With --swap: the same command without it.

    @property
    def model_share(self) -> float:
        return sum(model.share for model in self.models)
