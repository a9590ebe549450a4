import json
import re
import statistics
from html.parser import HTMLParser

import numpy as np
import pytest
from scenarios import judge
from support import gaussians, run, simulated, softmax, write_csv

from calmix import CalmixError, CalmixWarning, audit, metrics


def status(*arguments, **arrays):
    return audit(*arguments, **arrays).to_dict()["verdict"]["status"]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = set()
        self.text = ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("rows", "temperature", "expected"),
    [
        (5000, 2, "overconfident"),
        (5000, 0.5, "underconfident"),
        (20_000, 1, "calibrated"),
        (40, 1.2, "inconclusive"),
    ],
)
def test_verdicts(rows, temperature, expected):
    """One sample in twenty may raise a false alarm, so this takes the usual verdict of five."""
    classes = (simulated(rows, temperature=temperature, seed=seed) for seed in range(5))
    assert statistics.mode(judge(y, logits=logits).status for y, logits in classes) == expected
    numbers = (gaussians(rows, scale=temperature, seed=seed) for seed in range(5))
    statuses = (judge(y, mean=mean, std=std).status for y, mean, std in numbers)
    assert statistics.mode(statuses) == expected


def test_errors_that_cancel_are_found():
    rng = np.random.default_rng(0)
    confidence = rng.choice([0.6, 0.9], 5000)
    assert status(rng.random(5000) < 0.75, confidence) == "miscalibrated"
    says_one = rng.random(20_000) < 0.5
    assert (
        status(rng.random(20_000) < np.where(says_one, 0.6, 0.1), np.where(says_one, 0.75, 0.25))
        == "miscalibrated"
    )


@pytest.mark.parametrize("classes", [2, 5])
def test_a_calibrated_model_is_rarely_accused(classes):
    samples = (simulated(200, classes, seed=seed) for seed in range(150))
    assert np.mean([judge(y, logits=logits).status.has_error for y, logits in samples]) <= 0.06


def test_every_form_gives_the_same_ece():
    y, logits = simulated(300, temperature=2)
    probs = softmax(logits)
    names = np.array(["b", "a", "c"])
    top = {"prediction": names[probs.argmax(axis=1)], "confidence": probs.max(axis=1)}
    results = [
        audit(y, probs),
        audit(y, logits=logits),
        audit(names[y], probs, classes=names),
        audit(names[y], **top),
    ]
    assert [r.to_dict()["metrics"]["ece"]["value"] for r in results] == pytest.approx(
        [metrics.ece(y, probs)] * 4
    )
    assert results[-1].to_dict()["metrics"]["nll"] is None


def test_exact_zeros_are_counted_and_nothing_else_is_clipped():
    summary = audit([1, 1, 1], [0, 1e-30, 1]).to_dict()
    assert summary["zero_probability_rows"] == 1
    assert summary["metrics"]["nll"]["value"] == pytest.approx(45 * np.log(10) / 3)


@pytest.mark.parametrize(
    "arrays",
    [
        {"y": [1], "probs": [1.0]},
        {"y": [0, 0], "probs": [1.0, 1.0]},
        {"y": ["a"], "prediction": ["a"], "confidence": [0.0]},
        {"y": [0], "mean": [0], "std": [1]},
        {"y": [0, 1e30], "mean": [0, 0], "std": [1e-30, 1]},
    ],
)
def test_extreme_inputs_give_strict_json_and_a_page(arrays):
    report = audit(**arrays)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["rows"] == len(arrays["y"])
    assert report.to_dict()["verdict"]["headline"] in Page(report.to_html()).text


def test_a_group_that_is_served_worse_is_named():
    y, logits = simulated(6000)
    groups = np.array(["north", "south", "west"])[np.arange(6000) % 3]
    assert not any(
        group["served_worse"]
        for group in audit(y, logits=logits, groups=groups).to_dict()["groups"]
    )
    logits[groups == "south"] *= 4
    report = audit(y, logits=logits, groups=groups)
    assert [group["group"] for group in report.to_dict()["groups"] if group["served_worse"]] == [
        "south"
    ]
    assert re.findall(r"(\w+) ▲ miscalibrated", Page(report.to_html()).text) == ["south"]
    y, mean, std = gaussians(6000)
    summary = audit(
        y, mean=mean, std=std / np.where(groups == "west", 2, 1), groups=groups
    ).to_dict()
    assert [group["served_worse"] for group in summary["groups"]] == [False, False, True]


def test_groups_that_look_alike_are_pointed_out():
    with pytest.warns(CalmixWarning, match="'NORTH', 'north'"):
        audit([0, 1], [0.2, 0.7], groups=["north", "NORTH"])


def test_rows_to_review():
    review = audit([1, 0, 1, 0], [0.9, 0.99, 0.52, 0.7]).to_dict()["review"]
    assert [row["row"] for row in review["least_certain"]] == [2, 3, 0, 1]
    assert [row["row"] for row in review["confidently_wrong"]] == [1, 3]


def test_the_page_is_one_file_in_which_names_stay_text(tmp_path):
    y, logits = simulated(200, 2)
    names = np.array(["<script>alert(1)</script>", "$x^$ {{ 7*7 }}"])
    report = audit(names[y], logits=logits, classes=names, groups=names[np.arange(200) % 2])
    report.to_html(tmp_path / "page.html")
    html = (tmp_path / "page.html").read_text(encoding="utf-8")
    page = Page(html)
    assert all(name in page.text for name in names)
    assert "svg" in page.tags
    assert not page.tags & {"script", "link", "img", "iframe"}
    assert not re.search(r'(src|href)="(?!#)|url\((?!#)|@import', html)
    assert Page(report._repr_html_()).tags == {"iframe"}


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({}, "none of them"),
        ({"probs": [0.5, 0.5], "logits": [0, 0]}, "got 'probs', 'logits'"),
        ({"mean": [0, 0]}, "mean with std"),
        ({"prediction": [0, 1], "confidence": [90, 80]}, "divide by 100"),
        ({"probs": [0.5, 0.5], "groups": ["a"]}, "lengths differ"),
        ({"probs": [0.5, 0.5], "classes": ["a", "b", "c"]}, "2 different names"),
        ({"prediction": ["cat", "dog"], "confidence": [1, 1]}, "is ever predicted"),
    ],
)
def test_bad_input(arrays, message):
    with pytest.raises(CalmixError, match=message):
        audit([0, 1], **arrays)


def test_a_baseline_of_two_unequal_arrays_is_refused():
    with pytest.raises(CalmixError, match="baseline"):
        audit(correct=[0, 1], confidence=[0.6, 0.9], baseline=([0, 1], [0.5]))


def test_a_report_does_not_change_with_its_input_or_with_what_it_has_returned():
    y, logits = simulated(300)
    probs = softmax(logits)
    report = audit(y, probs)
    before = json.dumps(report.to_dict())
    probs[:] = 1 / 3
    for value in report.to_dict().values():
        if isinstance(value, dict | list):
            value.clear()
    assert json.dumps(report.to_dict()) == before


@pytest.mark.parametrize("classes", [2, 3])
def test_the_terminal_shows_the_same_with_and_without_a_page(classes, tmp_path):
    y, logits = simulated(400, classes=classes)
    columns = {f"logit_{k}": logits[:, k] for k in range(classes)}
    path = write_csv(tmp_path / "p.csv", {"label": y} | columns)
    *alone, _ = run("audit", path).stdout.splitlines()
    *beside_page, _ = run("audit", path, "--out", tmp_path / "out").stdout.splitlines()
    assert alone == beside_page
