"""The context of a report: where the predictions came from, and how they were read.

An audit's result holds only statistics. The code that runs the audit knows the file names, the
options and the warnings, and passes them to the report in a `ReportContext`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from calmix._audit.robustness import Robustness
from calmix._utils.files import Json
from calmix._utils.notes import Note


class RunSection(Protocol):
    """The part of a report that describes how calmix trained the model."""

    @property
    def template(self) -> str:
        """The name of a template that extends page.html and fills its empty blocks."""

    def to_dict(self) -> Json:
        """Return the keys that follow the audit's own in the JSON."""

    def page_values(self) -> Mapping[str, object]:
        """Return the template's own variables. Plots go in a dict under "figures"."""


@dataclass(frozen=True, kw_only=True)
class ReportContext:
    """The origin of the audited predictions.

    Attributes:
        title: The page's title.
        rows_label: What to call the rows, such as "test rows".
        reading: Which column was read as what, such as "'y' as the label; ...".
        description: How the model was made, by heading, such as {"Device": "CPU"}.
        baseline_name: The name of the baseline's file, or of its columns.
        notes: The warnings that were issued on the way.
        caveat: A sentence that opens the verdict's point on what is uncertain.
        unsearched: The file's columns that could have been searched for subgroups, and were not.
        options: The options that differ from their defaults, or None if they were not recorded.
        digests: The SHA-256 of each input file, by its name.
        calibrator: The calibrator's JSON, if one was fitted to a model that calmix did not train.
        training_section: How calmix trained the model, if it did.
        has_validated_thresholds: Whether the thresholds for abstention and prediction sets come
            from validation data, and not from the audited rows.
        robustness: The results under shifts and on out-of-distribution sets, from `nn.evaluate`.
    """

    title: str = "Calibration audit"
    rows_label: str = "rows"
    reading: str | None = None
    description: Mapping[str, str] = field(default_factory=dict)
    baseline_name: str = ""
    notes: Sequence[Note] = ()
    caveat: str = ""
    unsearched: Sequence[str] = ()
    options: Sequence[str] | None = None
    digests: Mapping[str, str] = field(default_factory=dict)
    calibrator: Json | None = None
    training_section: RunSection | None = None
    has_validated_thresholds: bool = False
    robustness: Robustness | None = None

    @property
    def has_run_model(self) -> bool:
        """Whether calmix made the predictions, so that the user has yet to see their quality."""
        return self.training_section is not None or self.robustness is not None

    @property
    def exclusions(self) -> list[str]:
        """The warnings that say which rows were excluded, and why."""
        return [note.text for note in self.notes if note.is_exclusion]

    @property
    def full_description(self) -> dict[str, str]:
        """The description, preceded by the line on which column was read as what."""
        if self.reading is None:
            return dict(self.description)
        return {"Read": self.reading, **self.description}
