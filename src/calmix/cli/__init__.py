"""The command line.

Each command calls the Python API and prints the result. It imports slow modules only when it runs,
so that `--help` stays quick.
"""

import gc
from typing import Annotated

import typer

from calmix._version import __version__
from calmix.cli._help import CommandWithSections
from calmix.cli._terminal import reporting_crashes
from calmix.cli.auditing import audit, calibrate, monitor
from calmix.cli.serving import export, predict
from calmix.cli.training import compare, demo, train, tune

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _command in (demo, train, predict, audit, calibrate, monitor, compare, tune, export):
    app.command(cls=CommandWithSections)(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"calmix {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train, audit, calibrate and monitor models whose probabilities have to be right.

    A model is calibrated if events that it gives a probability of 20% happen about 20% of the
    time. Start with `calmix demo`. For a command's options, run `calmix COMMAND --help`.
    """


def main() -> None:
    """Run the command line."""
    # Imports create millions of objects that live until exit, and searching them for reference
    # cycles would take seconds. So collect garbage less often, and not at all at exit.
    gc.set_threshold(200_000)
    try:
        with reporting_crashes():
            app(prog_name="calmix")
    finally:
        gc.freeze()
