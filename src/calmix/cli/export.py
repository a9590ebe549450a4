from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from calmix.cli._options import Json
from calmix.cli._terminal import say, say_json, say_table, say_wrapped


def export(
    run: Annotated[Path, Argument(help="A folder written by `train` or `calibrate`.")],
    out: Annotated[Path, Option(metavar="FILE", help="The .onnx file to write.")],
    json: Json = False,
) -> None:
    """Write a run as one ONNX graph, which onnxruntime alone can serve."""
    from calmix._export import export as write

    if not (summary := say_json(write(run, out), json)):
        return
    say(f"Wrote {out}. On made-up rows it differs from the run by at most {summary['difference']:.1g}.")
    say_table(["Input", "Holds"], summary["inputs"].items())
    say("", f"It gives {' and '.join(summary['outputs'])}. The classes and thresholds are in its metadata.")
    for limit in summary["limits"]:
        say_wrapped(limit, "- ")
