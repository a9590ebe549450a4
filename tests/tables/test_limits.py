"""Cells such as <7.0, with which a laboratory reports a value beyond its range."""

import numpy as np
import pandas as pd
import pytest
from support import saved_encoder, train_briefly

import calmix
from calmix import CalmixError, CalmixWarning

pytestmark = pytest.mark.filterwarnings("ignore::calmix.CalmixWarning")


def patients(template=None, rows=400):
    """Return a table in which every tenth value of `crp` is written with the template."""
    rng = np.random.default_rng(0)
    crp = rng.normal(10, 2, rows).round(1)
    frame = pd.DataFrame({"crp": crp.astype(str), "age": rng.integers(20, 90, rows)})
    if template:
        frame.loc[::10, "crp"] = [template.format(value) for value in crp[::10]]
    return frame.assign(label=(crp + rng.logistic(size=rows) > 10).astype(int))


def test_a_model_reads_limits_as_numbers_in_training_and_in_new_rows():
    clean = train_briefly(patients(), "label").predictor
    with pytest.warns(CalmixWarning, match="'crp' has limits, such as '<10.3' in row 0"):
        predictor = train_briefly(patients("<{}"), "label").predictor
    expected = clean.predict_proba({"crp": 7.5, "age": 50})
    for cell in ("7.5", "<7.5", "< 7,5", ">=7.5", "≤7.5"):
        assert predictor.predict_proba({"crp": cell, "age": 50}) == pytest.approx(expected)


def test_an_audit_and_a_calibrator_read_limits_as_numbers(tmp_path):
    risk = np.random.default_rng(1).uniform(0.3, 0.7, 600)
    clean = patients(rows=600).assign(p_1=risk)
    limited = patients(">{}", rows=600).assign(p_1=risk)
    expected, segments = (
        calmix.audit(clean.label, probs=risk, features=frame[["crp"]]).to_dict()["segments"]
        for frame in (clean, limited)
    )
    assert "crp" in str(expected)
    assert segments == expected

    calmix.calibrate(clean.label, probs=risk, features=limited[["crp"]], out=tmp_path / "run")
    calibrator = calmix.load(tmp_path / "run")
    probs = calibrator.predict_proba(limited)
    assert probs == pytest.approx(calibrator.predict_proba(clean))
    assert np.corrcoef(probs[::10, 1], clean.crp[::10].astype(float))[0, 1] > 0.7


def test_a_limit_among_few_values_is_a_category(tmp_path):
    frame = patients().assign(visits=np.resize(["0", "1", "2", ">2", ">1,000"], 400))
    train_briefly(frame, "label", out=tmp_path / "run")
    assert "'>2'" in str(saved_encoder(tmp_path / "run"))


def test_a_limit_is_not_a_label():
    with pytest.raises(CalmixError, match=r"has '<10\.3' in row 0"):
        train_briefly(patients("<{}"), "crp")


@pytest.mark.parametrize("template", ["{}*", "{} mg/l", "ca. {}", "<{} H"])
def test_other_notes_among_measurements_are_refused(template):
    with pytest.raises(CalmixError, match=r"'crp' holds numbers.*categorical"):
        train_briefly(patients(template), "label")


def test_codes_with_decimals_and_letters_are_categories():
    with pytest.warns(CalmixWarning, match="read as categories"):
        train_briefly(patients("V{}"), "label")
