"""The `ortperf` command and its subcommands. What a subcommand does is imported only when it runs, so help is quick."""

import contextlib
import copy
import os
from collections.abc import Callable, Sequence
from importlib import import_module

import click

from ortperf.cli.flags import (
    FORMATS,
    Command,
    Keywords,
    command,
    export_flag,
    model_arguments,
    output_flags,
    path_argument,
    study_flags,
)
from ortperf.studies import catalog
from ortperf.studies.catalog import Declaration
from ortperf.version import VERSION

_TEXT_FORMATS = ("json", "markdown", "html")
_SECTIONS = {
    "Start here": ("run", "compare", "optimize", "check"),
    "If the model is inside an application": ("record",),
    "To look closer": ("accuracy", "profile", "inputs"),
    "For language and audio models": ("generate", "stream"),
    "To size a service": ("tune", "sweep", "load"),
    "Other commands": ("providers", "bindings", "show"),
}
_SHOW_HELP = """Show a saved result again, in any output format.

    \b
    Example:
      ortperf show result.json --markdown -
    """


def _handler(name: str, *arguments: object) -> Callable[[Keywords], int]:
    """A function of output.py, which is imported only once it is called."""
    return lambda keywords: getattr(import_module("ortperf.cli.output"), name)(*arguments, keywords)


def _declared_command(
    declaration: Declaration, handle: Callable[[Keywords], int], formats: Sequence[str] = tuple(FORMATS)
) -> Command:
    is_study = declaration.name in catalog.STUDIES
    # A study that saves as it goes uses the file of --json, so `save` needs no flag of its own.
    flags = study_flags(declaration, without=["save"] if is_study else [])
    parameters = [*model_arguments(declaration), *flags, *output_flags(formats)]
    if is_study:
        parameters.append(export_flag())
    declared = command(declaration.name, declaration.help, parameters, handle)
    declared.allow_interspersed_args = declaration.models != "program"  # The flags after a program are its own.
    return declared


ALL = [
    *(_declared_command(study, _handler("present_study", study)) for study in catalog.STUDIES.values()),
    _declared_command(catalog.RECORD, _handler("present_recording")),
    _declared_command(catalog.INPUTS, _handler("present_inputs"), _TEXT_FORMATS),
    _declared_command(catalog.PROVIDERS, _handler("present_providers"), _TEXT_FORMATS),
    _declared_command(catalog.BINDINGS, _handler("present_bindings")),
    command(
        "show", _SHOW_HELP, [path_argument("result"), *output_flags(), export_flag()], _handler("present_saved_result")
    ),
]


def _runtime_version() -> str:
    from ortperf.runtime.api import load_api
    from ortperf.runtime.libraries import find_library, installed_library

    if os.environ.get("ORTPERF_RUNTIME") or installed_library():
        return load_api(find_library()).release
    return "not installed; it is fetched on first use"


def _print_version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        click.echo(f"ortperf {VERSION}, ONNX Runtime {_runtime_version()}")
        context.exit()


class _Commands(click.Group):
    def format_commands(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        """Those that most people need come first."""
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, self.commands[name].get_short_help_str(formatter.width)) for name in names])


@click.group(
    cls=_Commands, commands=ALL, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the versions and exit.",
)
def cli() -> None:
    """Learn how fast an ONNX model runs, and make it faster without spoiling its answers.

    \b
    Examples:
      ortperf run model.onnx --inputs data/
      ortperf optimize model.onnx --inputs data/ --max-loss 1% --output faster.onnx
      ortperf compare model.onnx faster.onnx --inputs data/
      ortperf record -- python app.py
    """


_british = copy.copy(cli.commands["optimize"])
_british.hidden = True
cli.add_command(_british, "optimise")


def invoke() -> int:
    """Runs the command line, and returns its exit code."""
    try:
        return int(cli.main(prog_name="ortperf", standalone_mode=False) or 0)
    except click.ClickException as error:
        with contextlib.suppress(OSError):
            error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
