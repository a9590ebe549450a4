"""Word the choices that an `Ambiguous` error offers when a file can be read in several ways.

Each way is a `Roles`, which says what some columns would be read as: the label or the
probabilities, for example. The error shows the options that would select each way.
"""

from collections.abc import Sequence

from calmix._io.predictions.header import Header
from calmix._io.predictions.roles import MEANINGS, PLURAL_MEANINGS, Roles
from calmix._utils.messages import quote_all

# An error offers at most this many ways to read a file, so that it stays readable.
MAX_OFFERED_READINGS = 8


def offer_readings(header: Header, candidates: Sequence[Roles]) -> dict[str, dict[str, str | None]]:
    """Return a description and the options for each way to read the file.

    For example, "To read 'a' as the label" maps to {"label": "a"}. An option whose value is None is
    one that the user gave, and must leave out. `header.user_columns` has those that the user gave.
    """
    readings = {}
    for candidate in candidates[:MAX_OFFERED_READINGS]:
        options: dict[str, str | None] = {}
        has_only_label = candidate.used == [candidate.label]
        if not has_only_label:
            # The candidate replaces the predictions that the user named, so drop those options.
            options = {role: None for role in header.user_columns if role != "label"}
        phrases = []
        for role, columns in candidate.by_role().items():
            meaning = PLURAL_MEANINGS[role] if len(columns) > 1 else MEANINGS[role]
            phrases.append(f"{quote_all(columns, limit=3)} as {meaning}")
            options[role] = ",".join(columns)
        readings[f"To read {', '.join(phrases)}"] = options
    return readings
