"""Derives click options from the fields that declare them, and lists them in help by group."""

from collections.abc import Callable, Sequence
from typing import Any

import click
from msgspec import Struct

from ortperf.schema.declaration import declared
from ortperf.schema.options import (
    Compilation,
    Gate,
    Goal,
    InputOptions,
    Service,
    SessionOptions,
    Stopping,
    Tolerance,
    Traffic,
)

_HEADINGS: dict[type[Struct], str] = {
    InputOptions: "Inputs",
    SessionOptions: "Session",
    Traffic: "Traffic",
    Stopping: "Stopping",
    Tolerance: "Checking",
    Compilation: "Session",
    Gate: "Checking",
    Service: "Traffic",
    Goal: "Study",
}
FORMATS = {
    "json": "Save the whole result, which 'ortperf show' reads.",
    "csv": "Save a row for each case.",
    "markdown": "Save the report as Markdown.",
    "html": "Save the report as one page, with charts.",
    "plot": "Save the main chart, as .png or .svg.",
}


class Flag(click.Option):
    def __init__(self, heading: str, *names: str, **attributes: Any) -> None:
        super().__init__(names, **attributes)
        self.heading = heading


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "heading", "Options"), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def flags_of(*groups: type[Struct], without: Sequence[str] = (), only: Sequence[str] = ()) -> list[click.Parameter]:
    return [
        Flag(
            _HEADINGS[group],
            f"--{each.name}",
            each.field,
            help=each.option.help,
            metavar=each.option.metavar or None,
            is_flag=not each.option.metavar,
            multiple=each.option.repeats,
        )
        for group in groups
        for each in declared(group)
        if each.field not in without and (not only or each.field in only)
    ]


def output_flags(*names: str) -> list[click.Parameter]:
    path = click.Path(allow_dash=True, readable=False)
    return [
        Flag("Output (- is standard output)", f"--{name}", metavar="FILE", type=path, help=FORMATS[name])
        for name in names or FORMATS
    ]


def command(*parameters: click.Parameter) -> Callable[[Callable[..., int]], click.Command]:
    """Makes a command of a function, which gets only the options that were given."""

    def decorate(function: Callable[..., int]) -> click.Command:
        def call(**given: Any) -> int:
            return function(**{name: value for name, value in given.items() if value not in (None, (), False)})

        return Command(function.__name__, callback=call, params=list(parameters), help=function.__doc__)

    return decorate
