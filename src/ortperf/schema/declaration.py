"""How an option is declared once, on a field, and reached from flags and Python keywords."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from ortperf.errors import UsageError, unknown_name
from ortperf.schema.parsing import Reader, switch

S = TypeVar("S", bound=Struct)


class Option(NamedTuple):
    """Annotates a field that users can set. Without a `metavar` it is a switch."""

    help: str
    metavar: str = ""
    read: Reader[Any] = switch
    name: str = ""  # The flag, where it is not the field's own name.
    repeats: bool = False


class Declared(NamedTuple):
    field: str
    option: Option

    @property
    def name(self) -> str:
        return self.option.name or self.field.replace("_", "-")

    @property
    def spellings(self) -> set[str]:
        return {self.field, self.name.replace("-", "_")}

    def read(self, given: Any) -> Any:
        try:
            return self.option.read(given)
        except ValueError as error:
            raise UsageError(f"--{self.name}: {error}.") from None


@cache
def declared(group: type[Struct]) -> list[Declared]:
    notes = {field: getattr(hint, "__metadata__", ()) for field, hint in group.__annotations__.items()}
    return [Declared(field, note) for field in notes for note in notes[field] if isinstance(note, Option)]


class Keywords:
    """A user's keyword arguments, handed out to the groups of options that declare them. None means the default."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self._left = dict(given)
        self._known: list[str] = []

    def take(self, group: type[S], **defaults: Any) -> S:
        values = defaults
        for each in declared(group):
            self._known.append(each.field)
            for spelling in each.spellings:
                if (given := self._left.pop(spelling, None)) is not None:
                    values[each.field] = each.read(given)
        return group(**values)

    @property
    def left(self) -> dict[str, Any]:
        return self._left

    def refuse_the_rest(self) -> None:
        for name in self._left:
            raise unknown_name("option", name, self._known)


def option_words(options: Struct) -> Iterator[tuple[Declared, str, str]]:
    """Each option that differs from its default, with the name of its entry, if it has entries, and its value as text.

    A repeatable option comes once for each entry.
    """
    defaults = type(options)()
    for option in declared(type(options)):
        value = getattr(options, option.field)
        if value == getattr(defaults, option.field):
            continue
        if isinstance(value, dict):
            yield from ((option, entry, _word(item)) for entry, item in value.items())
        else:
            yield from ((option, "", _word(item)) for item in (value if option.option.repeats else [value]))


def as_flags(options: Struct) -> list[str]:
    """The command-line words that set whatever differs from the defaults."""
    words = []
    for option, entry, word in option_words(options):
        words.append(f"--{option.name}")
        if option.option.metavar:
            words.append(f"{entry}={word}" if entry else word)
    return words


def _word(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return "x".join(map(str, value)) or "scalar"
    return f"{value:.12g}" if isinstance(value, float) else str(value)
