"""Every drift message agrees with the numbers that it quotes, and those agree with the data."""

import re
import warnings

import numpy as np
import pytest
from scipy.special import expit

import calmix
from calmix.calibrators import Platt, VarianceScaling

N_ROWS = 1000
NUMBER = r"(-?[\d,.]+(?:e[+-]\d+)?)"
PERCENT = r"(\d+%|under 1%|over 99%)"
RANGE = rf"is outside its range \({NUMBER} to {NUMBER}\) in {NUMBER} of {NUMBER} rows, as far as "
MEDIANS = rf"has shifted (up|down) \(median {NUMBER}, and {NUMBER} in the fit\)"
FRACTIONS = (
    rf"has (shifted up|shifted down|changed shape) "
    rf"\({PERCENT} of values above {NUMBER}, and {PERCENT} in the fit\)"
)


def number(text):
    return float(text.replace(",", ""))


def fraction(text):
    return int(re.search(r"\d+", text)[0]) / 100


def check_clause(clause, before, now):
    """Check a clause against the data, and return the form that it takes."""
    # A quoted number may be rounded, but not by much when compared with the values' spread.
    rounding = 0.02 * np.ptp(np.r_[before, now])
    if match := re.fullmatch(RANGE + NUMBER, clause):
        low, high, count, n_rows, farthest = map(number, match.groups())
        assert not low <= farthest <= high
        assert (low, high) == pytest.approx((before.min(), before.max()), rel=0, abs=rounding)
        assert count == pytest.approx(np.sum((now < before.min()) | (now > before.max())), abs=20)
        assert n_rows == len(now)
        return "range"
    if match := re.fullmatch(MEDIANS, clause):
        sign = 1 if match[1] == "up" else -1
        assert sign * (number(match[2]) - number(match[3])) > 0
        assert number(match[2]) == pytest.approx(np.median(now), rel=0, abs=rounding)
        assert np.mean(before < number(match[3]) - rounding) <= 0.501
        assert np.mean(before > number(match[3]) + rounding) <= 0.501
        return "medians"
    change, fraction_now, threshold, fraction_before = re.fullmatch(FRACTIONS, clause).groups()
    gain = fraction(fraction_now) - fraction(fraction_before)
    assert abs(gain) > 0.08
    assert number(threshold) < max(before.max(), now.max())
    for values, quoted in [(now, fraction_now), (before, fraction_before)]:
        assert np.mean(values > number(threshold) + rounding) <= fraction(quoted) + 0.011
        assert np.mean(values > number(threshold) - rounding) >= fraction(quoted) - 0.011
    if change != "changed shape":
        sign = 1 if change == "shifted up" else -1
        assert sign * gain > 0
        assert sign * (np.median(now) - np.median(before)) >= -rounding
    return change


def drift_clause(predictor, rows):
    with warnings.catch_warnings(record=True, action="always") as caught:
        predictor.predict(rows)
    if not caught:
        return None
    return re.search(r"fitted on: '\w+' (.*)\. Calibration", str(caught[0].message))[1]


SHAPES = {
    "risks": expit,
    "ties": lambda z: expit(z).round(1),
    "two values": lambda z: np.where(z > 0.5, 0.7, 0.3),
    "nearly certain": lambda z: 1 - 1e-3 * expit(z),
    "negative": lambda z: 1000 * z - 5000,
    "far from zero": lambda z: 1e6 + 1000 * z,
}


@pytest.mark.parametrize("shape", SHAPES)
def test_messages_agree_with_their_numbers(shape, tmp_path):
    rng = np.random.default_rng(0)
    before = SHAPES[shape](rng.normal(size=N_ROWS))
    is_risk = 0 <= before[0] <= 1
    std = np.ones(N_ROWS)
    if is_risk:
        Platt().fit(before, rng.random(N_ROWS) < 0.5).save(tmp_path)
    else:
        VarianceScaling().fit(before, std, rng.normal(before)).save(tmp_path)
    predictor = calmix.load(tmp_path)
    forms = set()
    for _ in range(100):
        now = SHAPES[shape](rng.normal(rng.normal(0, 0.6), rng.lognormal(0, 0.7), N_ROWS))
        clause = drift_clause(predictor, now if is_risk else {"mean": now, "std": std})
        if clause:
            forms.add(check_clause(clause, before, now))
    assert len(forms) >= 3


def test_scores_that_spread_out_have_not_shifted_up():
    rng = np.random.default_rng(0)
    before = rng.beta(4, 9, 2000)
    now = np.where(rng.random(2000) < 0.6, rng.beta(4, 16, 2000), rng.uniform(0.5, 0.7, 2000))
    assert np.median(now) < np.median(before)
    assert now.mean() > before.mean()
    risk = np.r_[before, now]
    result = calmix.monitor(rng.random(4000) < risk, risk, time=np.arange(4000)).to_dict()
    [drift] = result["drift"]
    assert drift["kind"] == "shifted"
    assert drift["text"].startswith("'p_1' has changed shape (")
    assert drift["text"] in result["verdict"]["text"]
