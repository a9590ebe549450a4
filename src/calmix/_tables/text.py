"""Text in cells: tidying it on the way in, and keeping it from running as a formula on the way out."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cached_property, lru_cache

from calmix._errors import CalmixError, option, quote_all, quote_some, warn

# "None" and "-" are absent on purpose: people use them as labels.
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NAN", "NULL", "null", "?")

_REMEMBERED = 2**14  # a file's blocks, and a service's records, repeat the same few texts
_TRUTHS: dict[str | float, int] = {0.0: 0, "false": 0, "no": 0, 1.0: 1, "true": 1, "yes": 1}
_FORMULA = re.compile(r"'*(?:[=@]|[+-](?!\d*\.?\d*(?:[eE][+-]?\d+)?\Z))")


def escape(text: str) -> str:
    """A leading apostrophe makes a spreadsheet show a formula as text. Numbers and a lone sign need none."""
    return f"'{text}" if _FORMULA.match(text) else text


@lru_cache(_REMEMBERED)
def clean(text: str) -> str:
    """Remove what a person cannot see in a cell, and undo `escape`."""
    text = unicodedata.normalize("NFC", text).replace("\xa0", " ").replace("\0", "").strip()
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def to_text(value: object) -> str:
    """The text of a typed cell, as it would stand in a CSV file."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)


@lru_cache(_REMEMBERED)
def canonical(text: str) -> str | float:
    """What is left of a value when case and the spelling of numbers are set aside."""
    folded = unicodedata.normalize("NFKC", text).casefold()
    return float(folded) if re.fullmatch(r"[+-]?\d{1,15}(\.\d*)?", folded) else folded.rstrip(".")


class Matcher:
    """Finds a text among the `known`, or gives -1. An exact match wins; then the only one that looks alike."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known, self._exact = known, {text: index for index, text in enumerate(known)}

    def __call__(self, text: str) -> int:
        return self._exact[text] if text in self._exact else self._similar.get(canonical(text), -1)

    def level(self, text: str, unknown: int) -> int:
        """If the known are yes and no, any usual spelling finds them too."""
        if (at := self(text)) >= 0:
            return at
        truths = {truth(level): at for at, level in enumerate(self._known)} if len(self._known) <= 2 else {}
        return truths.get(truth(text), unknown) if None not in truths and len(truths) == len(self._known) else unknown

    @cached_property
    def _similar(self) -> dict[str | float, int]:
        similar: dict[str | float, int] = {}
        for index, key in enumerate(map(canonical, self._known)):
            similar[key] = -1 if key in similar else index
        return similar


def match(wanted: Sequence[str], known: Sequence[str]) -> list[int]:
    return list(map(Matcher(known), wanted))


def find_positive(positive: object, classes: Sequence[str]) -> int:
    """The position of the class that the user named as the event."""
    spellings = [clean(to_text(positive)), *([str(int(positive))] if isinstance(positive, bool) else [])]
    if (position := max(match(spellings, classes))) < 0:
        raise CalmixError(
            f"{option('positive', positive)} is not one of the classes: {quote_all(classes)}. Name one of those."
        )
    return position


def no_and_yes(levels: Sequence[str]) -> list[str] | None:
    """The negative and the positive class, if the labels are a usual way to write no and yes."""
    spelled = {canonical(level): level for level in levels}
    for pair in (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes")):
        if set(spelled) <= set(map(canonical, pair)):
            return [spelled.get(canonical(name), name) for name in pair]
    return None


def truth(text: str) -> int | None:
    """1 for a usual way to write yes, and 0 for no."""
    return _TRUTHS.get(canonical(text))


def natural_order(text: str) -> tuple[bool, float, str]:
    """A sort key that puts 2 before 10."""
    key = canonical(text)
    return (True, 0.0, text) if isinstance(key, str) else (False, key, text)


def warn_of_lookalikes(column: str, levels: list[str]) -> None:
    spellings: dict[str | float, list[str]] = {}
    for level in levels:
        spellings.setdefault(canonical(level), []).append(level)
    if alike := [level for group in spellings.values() if len(group) > 1 for level in group]:
        warn(f"{column} has {quote_some(alike)}, which are kept apart. If they mean the same, spell them alike.")
