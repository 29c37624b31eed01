"""The `ortperf` command. Its subcommands import their studies only when they run, so that help is quick."""

import click

import ortperf
from ortperf.cli import commands
from ortperf.cli.handling import exit_with


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(ortperf.__version__, prog_name="ortperf")
def cli() -> None:
    """Learn how fast an ONNX model runs.

    \b
    Example:
      ortperf run model.onnx
    """


for command in commands.ALL:
    cli.add_command(command)


def _invoke() -> int:
    try:
        return int(cli.main(prog_name="ortperf", standalone_mode=False) or 0)
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except click.Abort:
        raise KeyboardInterrupt from None


def main() -> None:
    exit_with(_invoke)
