"""The messages between the engine and a worker, and how they cross the pipe.

A worker cannot afford to import typing, dataclasses or msgspec. So a message is a plain class whose annotations only a
type checker reads, and it travels as its name and its fields, framed with marshal.
"""

from __future__ import annotations

import marshal

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import IO, Any, ClassVar, Generic, TypeVar, dataclass_transform

    Reply = TypeVar("Reply")

    @dataclass_transform(kw_only_default=True)
    class Message: ...

    class Request(Message, Generic[Reply]):
        activity: ClassVar[str]  # Begins the error message of a request that takes too long.

else:

    class Message:
        def __init__(self, **fields):
            vars(self).update(fields)

    class Request(Message):
        def __class_getitem__(cls, reply):
            return cls


MOST_FIRST_TOKENS = 16  # That are timed alone after one Block.

_LENGTH_BYTES = 8


class Failure(Message):
    """The reply to any request that could not be served."""

    text: str


class Started(Message):
    runtime_version: str
    rss_bytes: int


class Start(Request[Started]):
    """Loads the runtime. It must be the first request."""

    activity = "Starting the runtime"
    library: str
    telemetry: bool
    verbose: bool  # The runtime writes its whole log to standard error.


class ListProviders(Request[list[str]]):
    activity = "Listing the providers"


class ListDevices(Request[list[dict[str, object]]]):
    activity = "Listing the devices"
    plugins: dict[str, str]


class ListChosenDevices(Request[dict[int, str]]):
    """The reply has the provider's name for the index of each device that a session would use."""

    activity = "Choosing the devices"
    options: dict[str, object]  # The fields of SessionOptions.


class Compile(Request[int]):
    """Writes a context model. The reply is the nanoseconds that this took."""

    activity = "Compiling"
    model: str
    options: dict[str, object]  # The fields of SessionOptions.
    target: str
    embed: bool


class Loaded(Message):
    load_ns: int
    rss_bytes: int
    cpu_ns: int | None = None
    peak_rss_bytes: int | None = None
    warnings: list[str] | None = None


class Load(Request[Loaded]):
    activity = "Loading the model"
    model: str
    more_models: list[str]  # Each gets a session with the same options.
    options: dict[str, object]  # The fields of SessionOptions.


class ListPorts(Request["list[list[dict[str, Any]]]"]):
    """The reply is the fields of the input Ports, then those of the output Ports."""

    activity = "Reading the model's inputs"


class Feed(Request[None]):
    activity = "Reading the inputs"
    data_file: str
    callers: int
    rotation: list[int]  # The data set of each timed run, by the run's number.
    script: dict[str, object] | None = None  # The fields of a Script.


class Timed(Message):
    block: dict[str, object] | None  # The fields of a Block. None if the worker was stopped before a run.
    lead_in_ns: list[int]
    tokens: list[int]  # Of the last greedy generation.
    session_runs: int  # Every run so far, timed or not.
    process_cpu_ns: int  # Since the process began.
    peak_rss_bytes: int
    rss_bytes: int = 0
    settling_ns: list[int] | None = None  # The latencies of the first caller's untimed runs.


class Time(Request[Timed]):
    """Times one Block: until `runs` are done or `duration_ns` has passed, and at least one run."""

    activity = "Timing"
    runs: int | None
    duration_ns: int | None
    capacity: int  # The most samples to keep.
    first_run: int = 0  # Where in the rotation the Block begins.
    data_sets: list[int] | None = None  # Run these in turn, in place of the rotation.
    one_caller: bool = False
    most_steps: int | None = None  # Cuts a script short.
    first_tokens: int = 0  # After the Block, so many more generations are timed only as far as their first token.
    settle_ns: int = 0  # First repeat the last run, untimed, for this long and at least once. 0 for no such run.
    least_settle_runs: int = 0  # Or a stall would end the settling, and so be left out of the samples.
    lead_in: list[int] | None = None  # Data sets to run first, which are timed apart. No pause follows them.
    spool: str | None = None  # A file that gets a row for every timed run.
    # With a rate it is an open loop, in which `runs` alone counts where it is given.
    rate: float | None = None
    poisson: bool = True
    arrival_seed: int = 0
    arrival_lead: float = 0.0  # Even arrivals come early by this share of their gap, so that processes take turns.


class EndProfile(Request[list[str]]):
    """The reply is the path of each session's profile."""

    activity = "Writing the profile"


class Placement(Message):
    nodes_by_provider: dict[str, int]
    bound_memories: list[str]
    built_in_providers: list[str]


class ReadPlacement(Request[Placement]):
    activity = "Reading the nodes' placement"


class DeviceIdentity(Message):
    name: str | None  # From the runtime's list of devices.
    pci_address: str | None
    libraries: dict[str, str]  # The version of each.


class IdentifyDevice(Request[DeviceIdentity]):
    activity = "Identifying the device"


class ReadArena(Request[dict[str, str]]):
    """The reply has the statistics of the device's memory pool, by the runtime's names."""

    activity = "Reading the device's memory"


class RunParts(Message):
    copy_in_ns: int | None
    compute_ns: int
    copy_out_ns: int | None
    enqueue_ns: int


class SplitRun(Request[RunParts]):
    activity = "Timing the parts of a run"
    data_set: int
    repeats: int


class SaveOutputs(Request[int]):
    """Runs data sets in turn, untimed, and writes their outputs to a data file. The reply is how many it ran.

    It runs at least one, and stops early at either limit. Unless `run_again`, the last run's outputs do if they fit.
    """

    activity = "Reading the outputs"
    data_sets: list[int]
    path: str
    duration_ns: int
    most_bytes: int
    run_again: bool = False


class DryRunScript(Request[list[dict[str, list[int]]]]):
    """Runs a script from its start, untimed, and writes each step's results as a data set.

    The reply has the shapes of the state after each of those steps.
    """

    activity = "Trying the loop"
    data_file: str
    script: dict[str, object]
    steps: int  # Only those that give results count.
    path: str
    greedy: bool = False
    tokens: list[list[int]] | None = None  # What each step is to yield, in place of the data's own tokens.
    all_positions: bool = False  # Otherwise only the logits of the last position are kept.
    prompt: int = 0  # The data set, if the script has spans.


class Answer(Request[list[int]]):
    """Generates greedily from one prompt, untimed, until an end token. The reply is the tokens."""

    activity = "Finding an answer"
    data_file: str
    script: dict[str, object]
    prompt: int
    end_tokens: list[int]


class RunOnce(Request[None]):
    """Runs the first data set of a file, without timing it."""

    activity = "Trying one run"
    data_file: str


_MESSAGE_TYPES = {kind.__name__: kind for kind in (*Message.__subclasses__(), *Request.__subclasses__())}


def send(pipe: IO[bytes], message: object) -> None:
    """Sends a Message, or plain Python data."""
    framed: Any = (type(message).__name__, vars(message)) if isinstance(message, Message) else (None, message)
    body = marshal.dumps(framed)
    pipe.write(len(body).to_bytes(_LENGTH_BYTES, "little") + body)
    pipe.flush()


def receive(pipe: IO[bytes]) -> Any:
    """Raises EOFError once the other end has gone."""
    length = int.from_bytes(pipe.read(_LENGTH_BYTES), "little")
    type_name, content = marshal.loads(pipe.read(length))
    return _MESSAGE_TYPES[type_name](**content) if type_name else content
