"""The `ortperf` command. Its subcommands import their studies only when they run, so that help is quick."""

import os

import click

import ortperf
from ortperf.cli import commands


def _version(context: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        from ortperf.runtime.api import load_api
        from ortperf.runtime.locate import find_library, installed_library

        present = os.environ.get("ORTPERF_RUNTIME") or installed_library()
        runtime = load_api(find_library()).release if present else "not installed; it is fetched on first use"
        click.echo(f"ortperf {ortperf.__version__}, ONNX Runtime {runtime}")
        context.exit()


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.option(
    "--version", is_flag=True, is_eager=True, expose_value=False, callback=_version, help="Show the versions and exit."
)
def cli() -> None:
    """Learn how fast an ONNX model runs.

    \b
    Example:
      ortperf run model.onnx
    """


for command in commands.ALL:
    cli.add_command(command)


def invoke() -> int:
    try:
        return int(cli.main(prog_name="ortperf", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None
