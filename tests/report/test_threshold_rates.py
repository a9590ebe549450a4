"""The rates at a threshold, the ROC and precision-recall curves, and each group's risk metrics."""

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score
from support import run, write_csv

import calmix
from calmix._data.predictions import BinaryForecasts
from calmix.metrics import calibration_slope
from calmix.metrics._rates import threshold_rates
from calmix.metrics._risk import auroc_of_events

RATES = ("sensitivity", "specificity", "ppv", "npv")


def sample(rows=400):
    rng = np.random.default_rng(0)
    risk = rng.beta(1, 3, rows)
    return rng.random(rows) < risk, risk


def at_thresholds(y, risk, thresholds, **options):
    return calmix.audit(y, risk, thresholds=thresholds, **options).to_dict()["risk"]["thresholds"]


def test_the_intervals_are_clopper_and_pearsons():
    y, risk = sample()
    result, flags_none = at_thresholds(y, risk, [0.3, 0.999])
    flagged = risk >= 0.3
    for name, among in zip(RATES, (y, ~y, flagged, ~flagged), strict=True):
        exact = binomtest(int((flagged == y)[among].sum()), int(among.sum()))
        low, high = exact.proportion_ci()
        assert result[name] == pytest.approx({"value": exact.statistic, "low": low, "high": high})
    assert flags_none["ppv"] is None
    assert flags_none["sensitivity"]["value"] == 0 < flags_none["sensitivity"]["high"]


def test_duplicates_and_the_weight_of_controls_add_no_precision():
    y, risk = sample()
    [plain] = at_thresholds(y, risk, [0.3])
    [weighted] = at_thresholds(y, risk, [0.3], sample_weight=np.where(y, 1, 10))
    [repeated] = at_thresholds(y.repeat(3), risk.repeat(3), [0.3], clusters=np.arange(1200) // 3)
    for name in ("sensitivity", "specificity"):
        assert weighted[name] == pytest.approx(plain[name])
    assert weighted["ppv"]["high"] < plain["ppv"]["low"]
    for name in RATES:
        assert repeated[name] == pytest.approx(plain[name], abs=1e-3)


def test_rarely_sampled_low_risks_leave_room_for_missed_events():
    rng = np.random.default_rng(0)
    risk = np.r_[rng.uniform(0.2, 0.8, 400), rng.uniform(0, 0.1, 20)]
    y = np.r_[rng.random(400) < risk[:400], np.zeros(20, bool)]
    events = BinaryForecasts(y=y, probability=risk, weight=np.where(risk > 0.1, 1.0, 50))
    sensitivity = threshold_rates(events, risk > 0.1).sensitivity
    assert sensitivity.value == 1
    assert sensitivity.low < 0.7


def test_censored_counts_agree_with_the_net_benefit():
    rng = np.random.default_rng(0)
    risk = rng.beta(2, 4, 600)
    event_time = np.where(rng.random(600) < risk, rng.random(600), np.inf)
    censoring_time = rng.uniform(0, 3, 600)
    time = np.minimum(event_time, censoring_time)
    [result] = at_thresholds(event_time == time, risk, [0.4], follow_up=time, horizon=1)
    ppv = result["ppv"]["value"]
    net_benefit = (risk >= 0.4).mean() * (ppv - (1 - ppv) * 0.4 / 0.6)
    assert result["net_benefit"]["value"] == pytest.approx(net_benefit)
    assert result["true_positives"] == pytest.approx(ppv * (risk >= 0.4).sum())


def test_the_area_under_the_curve_is_the_auroc():
    y, risk = sample()
    weight = np.arange(400) % 3 + 1.0
    events = BinaryForecasts(y=y, probability=risk.round(1), weight=weight)
    curve = auroc_of_events(events).curve()
    area = np.diff(curve.false_positive_rate) @ (curve.sensitivity[1:] + curve.sensitivity[:-1]) / 2
    assert area == pytest.approx(roc_auc_score(y, risk.round(1), sample_weight=weight), abs=1e-4)
    assert curve.precision[-1] == pytest.approx(np.average(y, weights=weight))


def test_only_a_group_with_both_outcomes_has_a_slope_and_an_auroc():
    y, risk = sample()
    group = np.full(400, "large", object)
    group[np.flatnonzero(~y)[:30]] = "no events"
    group[np.flatnonzero(y)[:2]] = "tiny"
    group[np.flatnonzero(~y)[30:32]] = "tiny"
    large, *others = calmix.audit(y, risk, groups={"site": group}).to_dict()["groups"]
    members = group == "large"
    slope = calibration_slope(y[members], risk[members])
    assert large["auroc"]["value"] == pytest.approx(roc_auc_score(y[members], risk[members]))
    assert large["calibration_slope"]["value"] == pytest.approx(slope)
    assert [(other["auroc"], other["calibration_slope"]) for other in others] == [(None, None)] * 2


@pytest.mark.renders
def test_the_terminal_and_the_page_show_them(tmp_path):
    y, risk = sample()
    data = write_csv(tmp_path / "r.csv", {"label": y * 1, "p_1": risk, "g": np.arange(400) % 2})
    printed = run("audit", data, "--threshold", 0.3, "--group", "g", "--out", tmp_path / "o").stdout
    page = (tmp_path / "o/report.html").read_text(encoding="utf-8")
    for words in ("Sensitivity", "NPV", "Slope", f"{(risk >= 0.3)[y].mean():.1%}"):
        assert words in printed
        assert words in page
    for title in ("ROC curve", "Precision-recall curve"):
        figure = page.split(f'aria-label="{title}"')[1].split("</svg>")[0]
        assert ">0.3<" in figure
