from pathlib import Path
from typing import Annotated, Any

from typer import Option

import calmix
from calmix.cli._options import METHODS, READING, TRAINING, Data, Json, takes
from calmix.cli._terminal import call, say, say_table, say_verdict

_METHODS = f"Any of auto, {METHODS}, with commas between. LABEL=NAME lists one again under a label."
_SET = "A setting, for each method that has it; LABEL.KEY=VALUE for one. Repeatable."


@takes(*TRAINING, "weight", "calibrator", *READING, "date_order")
def compare(
    data: Data,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the runs and the page. A second call continues.")],
    methods: Annotated[str, Option(metavar="A,B", help=_METHODS)] = "none,mixup,sk",
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help=_SET)] = None,
    seeds: Annotated[int, Option(metavar="N", help="How often to train each method, each time on a new split.")] = 3,
    json: Json = False,
    **options: Any,
) -> None:
    """Train several methods on the same splits, and see what each gains over no mixing and what it costs."""
    from calmix._folders import REPORT
    from calmix.metrics._table import METRICS
    from calmix.report._comparison import compared_keys, comparison_table
    from calmix.report._format import UNCLEAR, figure
    from calmix.report._run_scores import STAGES

    summary = call(calmix.compare, json, data, out=out, methods=methods, settings=settings, seeds=seeds, **options)
    if not summary:
        return
    say("")
    say_verdict(summary["verdict"])
    for stage, title in STAGES.items():
        lines = []
        for label, cells in zip(summary["methods"], comparison_table(summary, stage), strict=True):
            lines.append([label, *(value + f" {found}" * (found != UNCLEAR) for value, _, found in cells)])
            lines += [["", *(difference for _, difference, _ in cells)]] * bool(cells[0][1])
        say_table([title, *(METRICS[key].title for key in compared_keys(summary))], lines)
    say("", f"Under each mean is its difference from no mixing, with a 95% interval. Unmarked means {UNCLEAR}.")
    costs = {label: method["cost"] for label, method in summary["methods"].items()}
    say_table(
        ["Cost", "Training, seconds", "Peak memory of a step, MB", "Forward passes"],
        (
            [label, f"{cost['training_seconds']:.1f}", figure(cost["peak_memory_mb"]), f"{cost['forward_passes']:g}"]
            for label, cost in costs.items()
        ),
    )
    say("", f"Saved the runs in {out / 'runs'}. Open {out / REPORT} for the report.")
