"""Derives click's parameters from a study's declaration, and lists them in help by group."""

from collections.abc import Callable, Sequence

import click

from ortperf.schema.declaration import Declared, declared
from ortperf.schema.options import GROUPS
from ortperf.studies.catalog import Declaration

Keywords = dict[str, object]

_OUTPUT_HEADING = "Output (- is standard output)"
FORMATS = {
    "json": "Save the whole result, which 'ortperf show' reads.",
    "csv": "Save a row for each case.",
    "markdown": "Save the report as Markdown.",
    "html": "Save the report as one page, with charts.",
    "plot": "Save the main chart, as .png or .svg.",
}

_PATH = click.Path(readable=False)  # It gives shell completion. ortperf checks paths itself.
_PATH_METAVARS = ("PATH", "FILE")


class Flag(click.Option):
    """An option that help lists under a heading."""

    heading = "Options"


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx) if isinstance(parameter, click.Option) else None
            if record:
                sections.setdefault(getattr(parameter, "heading", Flag.heading), []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def _default_text(option: Declared, field_default: object, declaration: Declaration) -> str:
    """This command's own default, or nothing where there is none to speak of."""
    if option.field in declaration.default_texts:
        return declaration.default_texts[option.field]
    default = declaration.defaults.get(option.field, field_default)
    if default is None:
        return option.option.default
    has_single_value = option.option.metavar and not option.option.repeats
    return option.option.write(default) if has_single_value else ""


def _flag(option: Declared, heading: str, default: str) -> Flag:
    metavar = option.option.metavar
    flag = Flag(
        [f"--{option.name}", option.field],
        help=f"{option.option.help} [default: {default}]" if default else option.option.help,
        metavar=metavar or None,
        type=_PATH if metavar in _PATH_METAVARS else None,
        is_flag=None if metavar else True,  # False would make the value optional.
        multiple=option.option.repeats,
    )
    flag.heading = option.option.heading or heading
    return flag


def study_flags(declaration: Declaration, without: Sequence[str] = ()) -> list[click.Parameter]:
    flags = {}
    for group, heading in GROUPS.values():
        for option in declared(group):
            default = _default_text(option, getattr(group(), option.field), declaration)
            flags[option.field] = _flag(option, heading, default)
    return [flags[field] for field in declaration.options if field not in without]


def model_arguments(declaration: Declaration) -> list[click.Parameter]:
    match declaration.models:
        case "several":
            return [click.Argument(["models"], metavar="MODEL...", nargs=-1, required=True, type=_PATH)]
        case "suite":
            return [click.Argument(["file"], required=False, type=_PATH)]
        case "program":
            return [click.Argument(["program"], metavar="-- COMMAND...", nargs=-1, required=True, type=_PATH)]
        case "none":
            return []
    return [click.Argument(["model"], required=declaration.models == "one", type=_PATH)]


def path_argument(name: str) -> click.Parameter:
    return click.Argument([name], type=_PATH)


def output_flags(formats: Sequence[str] = tuple(FORMATS)) -> list[click.Parameter]:
    flags: list[click.Parameter] = []
    for name in formats:
        flag = Flag([f"--{name}"], metavar="FILE", type=click.Path(allow_dash=True, readable=False), help=FORMATS[name])
        flag.heading = _OUTPUT_HEADING
        flags.append(flag)
    return flags


def export_flag() -> click.Parameter:
    text = "Save the figures for a service that tracks them: bencher-v1=FILE, bencher=FILE or github=FILE."
    flag = Flag(["--export"], metavar="SERVICE=FILE", multiple=True, help=text)
    flag.heading = _OUTPUT_HEADING
    return flag


def command(name: str, help_text: str, parameters: list[click.Parameter], handle: Callable[[Keywords], int]) -> Command:
    """`handle` gets only the parameters that were given, and returns the exit code."""

    def call(**values: object) -> int:
        return handle({key: value for key, value in values.items() if value not in (None, (), False)})

    first_line = help_text.splitlines()[0]  # Left to itself, click cuts it to fit one line of the list of commands.
    return Command(name, callback=call, params=parameters, help=help_text, short_help=first_line)
