"""The reader of predictions, and its table of conventions, which has no public name.

The reader is called directly, since a full audit of each of 1,100 tables would take minutes.
"""

import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from predictions.tool_files import ANSWER, LOGITS, RISK, SURE, TOOLS, Y, written_by
from support import (
    ROOT,
    simulated,
    softmax,
    write_csv,
)

from calmix import CalmixError
from calmix._api.options import AuditFileOptions
from calmix._io.predictions.conventions import CONVENTIONS
from calmix._io.predictions.read import read_file, read_predictions
from calmix._io.predictions.roles import Request
from calmix._io.tables.read import read_table

CLASSES = [
    "0 1",
    "No Yes",
    "1 2",
    "-1 1",
    "good bad",
    "1 2 3 4",
    "0 1 2",
    "wheat barley oats",
    "NA EU AS",
    "2 10 1",
]


@pytest.mark.parametrize("tool", TOOLS)
@given(classes=st.sampled_from(CLASSES).map(str.split), data=st.data())
def test_no_order_naming_or_absent_class_changes_what_is_read(tool, classes, data):
    y, logits = simulated(300, len(classes))
    kept = y != data.draw(st.sampled_from([-1, *range(len(classes))]))
    y = y[kept]
    probs = softmax(logits)[kept]
    columns = written_by(tool, classes, y, probs)
    order = data.draw(st.permutations(list(columns)))
    case = data.draw(st.sampled_from([str, str.lower, str.upper]))
    with tempfile.TemporaryDirectory() as folder:
        file = write_csv(Path(folder, "in.csv"), {case(name): columns[name] for name in order})
        rows, _ = read_file(AuditFileOptions(predictions=file))
    assert rows.true_probability == pytest.approx(probs[np.arange(len(y)), y])
    assert np.sort(rows.probs) == pytest.approx(np.sort(probs))


NAMES = (
    "label y y_true truth Late F_Late I_Late prediction y_pred predict pred confidence "
    "prediction_score correct mean std p_0 p_1 p_a p0 p1 P_Late0 P_Late1 0 1 a b y_prob "
    "probability logits logit_1 prob_a score weight row low high"
)


CELLS = [
    Y,
    ANSWER,
    Y * 0,
    RISK,
    1 - RISK,
    SURE,
    LOGITS[:, 0],
    np.where(Y, "a", "b"),
    np.where(Y, "NA", "b"),
    [""] * 400,
    np.arange(400),
    np.arange(400) % 3,
    [f"[{1 - p}, {p}]" for p in RISK],
    ["[1]", "[0.5, 0.5]"] * 200,
    Y == 1,
]


@settings(max_examples=300)
@given(
    st.dictionaries(
        st.sampled_from(NAMES.split()), st.sampled_from(range(len(CELLS))), min_size=2, max_size=6
    ),
    st.sampled_from([1, 40]),
    st.sampled_from([None, "label", "probs", "confidence", "prediction", "correct"]),
)
def test_any_header_is_read_or_refused_whatever_its_order(kinds, rows, role):
    def outcome(names):
        table = read_table({name: list(map(str, CELLS[kinds[name]][:rows])) for name in names})
        request = Request(columns={role: next(iter(kinds))} if role else {}, is_evaluated=True)
        try:
            with warnings.catch_warnings(action="ignore"):
                return read_predictions(table, request)[1]
        except CalmixError:
            return None

    assert outcome(kinds) == outcome(reversed(kinds))


def test_the_manual_shows_every_convention():
    shown = re.findall(r"^\| ([^|`]+) \|", (ROOT / "docs/files.md").read_text(), re.M)
    assert all(any(convention.tool in tool for tool in shown) for convention in CONVENTIONS[1:])
