"""The `ortperf` command and its subcommands. What a subcommand does is imported only when it runs, so help is quick."""

import contextlib
import copy
import os
from collections.abc import Callable, Sequence
from functools import partial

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
_SHOW_HELP = """Show a saved result again, in any output format.

    \b
    Example:
      ortperf show result.json --markdown -
    """


def _study(declaration: Declaration, keywords: Keywords) -> int:
    from ortperf.cli.output import present_study

    return present_study(declaration, keywords)


def _show(keywords: Keywords) -> int:
    from ortperf.cli.output import present_saved_result

    return present_saved_result(keywords)


def _inputs(keywords: Keywords) -> int:
    from ortperf.cli.output import present_inputs

    return present_inputs(keywords)


def _providers(keywords: Keywords) -> int:
    from ortperf.cli.output import present_providers

    return present_providers(keywords)


def _bindings(keywords: Keywords) -> int:
    from ortperf.cli.output import present_bindings

    return present_bindings(keywords)


def _declared_command(
    declaration: Declaration,
    handle: Callable[[Keywords], int],
    formats: Sequence[str] = tuple(FORMATS),
    without: Sequence[str] = (),
) -> Command:
    parameters = [*model_arguments(declaration), *study_flags(declaration, without), *output_flags(formats)]
    if declaration.name in catalog.STUDIES:
        parameters.append(export_flag())
    return command(declaration.name, declaration.help, parameters, handle)


ALL = [
    # A study that saves as it goes uses the file of --json, so `save` needs no flag of its own.
    *(_declared_command(study, partial(_study, study), without=["save"]) for study in catalog.STUDIES.values()),
    _declared_command(catalog.INPUTS, _inputs, _TEXT_FORMATS),
    _declared_command(catalog.PROVIDERS, _providers, _TEXT_FORMATS),
    _declared_command(catalog.BINDINGS, _bindings),
    command("show", _SHOW_HELP, [path_argument("result"), *output_flags(), export_flag()], _show),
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


@click.group(commands=ALL, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version",
    is_flag=True,
    is_eager=True,
    expose_value=False,
    callback=_print_version,
    help="Show the versions and exit.",
)
def cli() -> None:
    """Learn how fast an ONNX model runs.

    \b
    Example:
      ortperf run model.onnx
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
