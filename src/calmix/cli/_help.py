"""The layout of `--help`: each command's options, grouped under headings."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from typer.core import TyperCommand

# The names of the options under each heading. A command shows those of them that it has.
Sections: TypeAlias = Mapping[str, Sequence[str]]

_OUTPUT = ("out", "overwrite", "resume", "json")
_FILE_FORMAT = ("encoding", "sep", "decimal", "skip_rows", "sheet", "na", "date_order")
_PREDICTION_COLUMNS = (
    "label",
    "probs",
    "logits",
    "logprobs",
    "prediction",
    "confidence",
    "correct",
    "mean",
    "std",
    "multilabel",
    "drop",
)

_AUDITING: Sections = {
    "Output": _OUTPUT,
    "Time": ("time", "period", "label_delay"),
    "Calibration": ("calibrator",),
    "What to measure": ("positive", "threshold", "level", "tolerances", "bins"),
    "Comparison with another model": ("baseline", "baseline_probs", "id"),
    "Groups and subgroups": ("group", "features", "all_features", "categorical", "allow_leak"),
    "Study design": ("weight", "cluster", "follow_up", "horizon", "competing"),
    "Exit status, for scripts": (
        "fail_if_miscalibrated",
        "fail_unless_calibrated",
        "fail_if_worse",
        "max_ece",
    ),
    "Columns (needed only if their names are not recognised)": _PREDICTION_COLUMNS,
    "File format (needed only if it is not detected)": _FILE_FORMAT,
}
_TRAINING: Sections = {
    "What to predict": ("target", "task"),
    "Output": _OUTPUT,
    "Mixing methods": ("method", "methods", "settings", "seeds", "trials", "storage"),
    "Columns": ("drop", "categorical", "text", "weight", "allow_leak"),
    "Splitting the data": ("test", "split_by", "time"),
    "Model and training": (
        "model",
        "epochs",
        "learning_rate",
        "batch_size",
        "calibrator",
        "seed",
        "text_model",
    ),
    "Images": ("freeze", "size", "augment"),
    "Report": ("group", "positive", "tolerances"),
    "Hardware": ("accelerator", "devices", "nodes"),
    "File format (needed only if it is not detected)": _FILE_FORMAT,
}
_SERVING: Sections = {
    "Output": (*_OUTPUT, "keep"),
    "Uncertainty": ("level", "per_class", "error_rate"),
    "Decisions": ("threshold", "costs", "min_recall", "min_precision", "prevalence", "positive"),
    "Hardware": ("accelerator",),
    "Columns (needed only if their names are not recognised)": _PREDICTION_COLUMNS,
    "File format (needed only if it is not detected)": _FILE_FORMAT,
}
_SECTIONS_BY_COMMAND = {
    "audit": _AUDITING,
    "calibrate": _AUDITING,
    "monitor": _AUDITING,
    "demo": _TRAINING,
    "train": _TRAINING,
    "compare": _TRAINING,
    "tune": _TRAINING,
    "predict": _SERVING,
    "export": _SERVING,
}


class CommandWithSections(TyperCommand):
    """A command whose help lists its options under headings.

    Typer's own help panels need its Rich output, which is slower to import.
    """

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the arguments, then each section, and then any options that no section lists."""
        parameters = self.get_params(ctx)
        remaining = {parameter.name: parameter.get_help_record(ctx) for parameter in parameters}
        arguments = [each.name for each in parameters if each.param_type_name == "argument"]
        sections = {
            "Arguments": arguments,
            **_SECTIONS_BY_COMMAND[str(self.name)],
            "Other options": list(remaining),
        }
        for heading, names in sections.items():
            records = [remaining.pop(name) for name in names if remaining.get(name)]
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)
