"""Options that several commands share."""

from typing import Annotated

from typer import Option

from calmix._tables.options import ReadOptions

Json = Annotated[bool, Option("--json", help="Print the result as JSON, and nothing else.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the run that is already in --out.")]
Group = Annotated[str | None, Option(metavar="COL", help="Report the calibration of each group in this column.")]
Calibrator = Annotated[
    str,
    Option(
        metavar="NAME",
        help="auto, none, temperature, platt, quadratic, isotonic, structured-vector, structured-matrix or variance.",
    ),
]

Encoding = Annotated[str | None, Option(metavar="NAME", help="The file's encoding, if not UTF-8: cp1252, utf-16...")]
Sep = Annotated[str | None, Option(metavar="CHAR", help="What separates the cells: one character, or tab.")]
Decimal = Annotated[str | None, Option(metavar="MARK", help="The decimal mark: a point or a comma.")]
SkipRows = Annotated[int, Option(metavar="N", help="How many lines stand above the header.")]
Sheet = Annotated[str | None, Option(metavar="NAME", help="The sheet to read from a workbook.")]
DateOrder = Annotated[str | None, Option(metavar="ORDER", help="dmy, mdy or ymd, if the dates do not show it.")]
Na = Annotated[list[str] | None, Option(metavar="TEXT", help="A further marker of a missing value. Repeatable.")]

Label = Annotated[str | None, Option(metavar="COL", help="The column with the truth.")]
Probs = Annotated[str | None, Option(metavar="A,B", help="The columns of probabilities; one is the positive class's.")]
Logits = Annotated[str | None, Option(metavar="A,B", help="The columns of logits; one is the positive class's.")]
Prediction = Annotated[str | None, Option(metavar="COL", help="The column with the predicted class.")]
Confidence = Annotated[str | None, Option(metavar="COL", help="The column with that class's probability.")]
Mean = Annotated[str | None, Option(metavar="COL", help="The column with a regression's predicted mean.")]
Std = Annotated[str | None, Option(metavar="COL", help="The column with its predicted standard deviation.")]


def reading(
    encoding: str | None,
    sep: str | None,
    decimal: str | None,
    skip_rows: int,
    sheet: str | None,
    na: list[str] | None,
    date_order: str | None = None,
) -> ReadOptions:
    return ReadOptions(encoding, sep, decimal, skip_rows, sheet, tuple(na or ()), date_order)
