"""How an option is declared once, on a field, and reached from flags and Python keywords."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any, NamedTuple, TypeVar

from msgspec import Struct

from ortperf.errors import UsageError, unknown_name
from ortperf.schema import parsing

Group = TypeVar("Group", bound=Struct)


class Option(NamedTuple):
    """Annotates a field that users can set. Without a `metavar` it is a switch."""

    help: str
    metavar: str = ""
    read: parsing.Reader[object] = parsing.switch
    flag: str = ""  # Where it is not the field's own name.
    repeats: bool = False
    write: Callable[[Any], str] = parsing.word  # Gives one value, or one entry's, as `read` takes it.
    default: str = ""  # For help, where the field's own default does not say it.
    heading: str = ""  # For help, where it is not that of the group.


class Declared(NamedTuple):
    """An Option, with the field that it sets."""

    field: str
    option: Option

    @property
    def name(self) -> str:
        """The flag, without its dashes."""
        return self.option.flag or self.field.replace("_", "-")

    @property
    def spellings(self) -> set[str]:
        """The Python keywords that set it."""
        return {self.field, self.name.replace("-", "_")}

    def read(self, given: object) -> object:
        try:
            return self.option.read(given)
        except ValueError as error:
            raise UsageError(f"--{self.name}: {error}.") from None

    def entries(self, value: object) -> list[tuple[str, str]]:
        """A value as text: one entry for each use of the flag, with its name if the option holds a dict."""
        if isinstance(value, dict):
            return [(name, self.option.write(item)) for name, item in value.items()]
        if isinstance(value, list) and self.option.repeats:
            return [("", self.option.write(item)) for item in value]
        return [("", self.option.write(value))]

    def arguments(self, value: object) -> list[str]:
        """What follows each use of the flag."""
        return [f"{name}={word}" if name else word for name, word in self.entries(value)]

    def flags(self, value: object) -> list[str]:
        """The command-line words that set a value."""
        if not self.option.metavar:
            return [f"--{self.name}"] if value else []
        return [word for argument in self.arguments(value) for word in (f"--{self.name}", argument)]


@cache
def declared(group: type[Struct]) -> list[Declared]:
    """The options of a group, in the order of its fields."""
    options = []
    for field, annotation in group.__annotations__.items():
        notes = getattr(annotation, "__metadata__", ())
        options += [Declared(field, note) for note in notes if isinstance(note, Option)]
    return options


class Keywords:
    """A user's keyword arguments, handed out to the groups of options that declare them. None means the default."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self._left = dict(given)
        self._known: list[str] = []

    def take_values(self, options: list[Declared]) -> dict[str, object]:
        """The values that were given for these options, read and by field."""
        values = {}
        for option in options:
            self._known.append(option.field)
            for spelling in sorted(option.spellings):
                given = self._left.pop(spelling, None)
                if given is not None:
                    values[option.field] = option.read(given)
        return values

    def take(self, group: type[Group]) -> Group:
        return group(**self.take_values(declared(group)))

    def refuse_the_rest(self) -> None:
        if self._left:
            raise unknown_name("option", next(iter(self._left)), self._known)


def _changed(options: Struct) -> Iterator[tuple[Declared, object]]:
    """The options that are not at their default, with their values."""
    defaults = type(options)()
    for option in declared(type(options)):
        value = getattr(options, option.field)
        if value != getattr(defaults, option.field):
            yield option, value


def option_words(options: Struct) -> Iterator[tuple[Declared, str, str]]:
    """Each option that differs from its default, with the name and the text of each of its entries."""
    for option, value in _changed(options):
        yield from ((option, name, word) for name, word in option.entries(value))


def as_flags(options: Struct) -> list[str]:
    """The command-line words that set whatever differs from the defaults."""
    return [word for option, value in _changed(options) for word in option.flags(value)]
