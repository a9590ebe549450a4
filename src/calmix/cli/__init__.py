"""The command line. Each command parses, calls and prints, and imports what is slow only once it needs it."""

from typing import Annotated

import typer

from calmix._version import __version__
from calmix.cli._terminal import reporting
from calmix.cli.audit import audit
from calmix.cli.calibrate import calibrate
from calmix.cli.demo import demo
from calmix.cli.predict import predict
from calmix.cli.train import train

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for _command in (demo, train, predict, audit, calibrate):
    app.command()(reporting(_command))


def _version(wanted: bool) -> None:
    if wanted:
        print(f"calmix {__version__}")
        raise typer.Exit


@app.callback()
def _main(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Show the version.")] = False,
) -> None:
    """Train, audit and repair models whose confidence has to be right. Start with `calmix demo`."""
