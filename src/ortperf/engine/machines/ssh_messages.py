"""What crosses an ssh connection: pickles, of which the reader builds only ortperf's records, errors and arrays."""

import dataclasses
import hashlib
import io
import pickle
from pathlib import Path
from typing import IO, Any, Literal

from msgspec import Struct
from msgspec.structs import asdict

from ortperf.errors import OrtperfError
from ortperf.worker import protocol

GREETING = b"ortperf-node "  # What comes before it is a login script's.
HEARTBEAT_S = 5

# A node's message is one of these, and its content.
Kind = Literal["reply", "error", "sets-checked", "heartbeat"]

_LENGTH_BYTES = 8
_PICKLE_PROTOCOL = 5
_FINGERPRINT_DIGITS = 12
_ARRAY_BUILDERS = ("dtype", "ndarray", "scalar", "_frombuffer", "_reconstruct")


def source_fingerprint() -> str:
    """Equal for two copies of the same code. A version number would not tell two commits apart."""
    package = Path(__file__).parents[2]
    digest = hashlib.sha256()
    for name in sorted(path.relative_to(package).as_posix() for path in package.rglob("*.py")):
        digest.update((package / name).read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:_FINGERPRINT_DIGITS]


def _is_record(found: object) -> bool:
    if not isinstance(found, type) or not found.__module__.startswith("ortperf."):
        return False
    return issubclass(found, Struct | tuple | OrtperfError | protocol.Message) or dataclasses.is_dataclass(found)


def _struct(kind: type[Struct], fields: dict[str, object]) -> Struct:
    if not issubclass(kind, Struct):
        raise pickle.UnpicklingError(f"{kind} is no record of ortperf")
    return kind(**fields)


class _RecordWriter(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        """msgspec's own way names a private function, which another version of it may lack."""
        return (_struct, (type(value), asdict(value))) if isinstance(value, Struct) else NotImplemented


class _RecordReader(pickle.Unpickler):
    """The other machine must not be able to run code on this one."""

    def find_class(self, module: str, name: str) -> Any:
        package = module.partition(".")[0]
        is_builder = (package == "numpy" and name in _ARRAY_BUILDERS) or (module, name) == (__name__, _struct.__name__)
        may_be_record = package == "ortperf" and name.isidentifier() and not module.endswith("__main__")
        found = super().find_class(module, name) if is_builder or may_be_record else None
        if not is_builder and not _is_record(found):
            raise pickle.UnpicklingError(f"{module}.{name} is no record of ortperf")
        return found


def write_message(pipe: IO[bytes], message: object) -> None:
    body = io.BytesIO()
    _RecordWriter(body, _PICKLE_PROTOCOL).dump(message)
    pipe.write(body.tell().to_bytes(_LENGTH_BYTES, "little"))
    pipe.write(body.getbuffer())
    pipe.flush()


def read_message(pipe: IO[bytes]) -> Any:
    """Raises EOFError once the other end has gone."""
    length = int.from_bytes(pipe.read(_LENGTH_BYTES), "little")
    body = pipe.read(length)
    if not body or len(body) < length:
        raise EOFError
    return _RecordReader(io.BytesIO(body)).load()
