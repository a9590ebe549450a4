"""The code in the README, the manual and the docstrings runs as written, and links resolve."""

import doctest
import importlib
import json
import pkgutil
import re
import shlex
from pathlib import Path

import interface
import numpy as np
import pytest
from matplotlib.figure import Figure
from support import ROOT, flowers, run, simulated, softmax, write_csv, write_images
from torch import nn

import calmix
from calmix._api import demo
from calmix.calibrators._names import CALIBRATORS
from calmix.mixing._names import METHODS

README = ROOT / "README.md"
PAGES = sorted((ROOT / "docs").rglob("*.md"))
MODULES = [
    module.name
    for module in pkgutil.walk_packages(calmix.__path__, "calmix.")
    if "__main__" not in module.name
]
CODE_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK = re.compile(r'(?:\]\(|src=")(?!https?:)([^)"#]*)#?([^)"]*)[)"]')


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def run_code(page):
    """Run a page's `python` blocks, and the calmix commands of its `sh` blocks, in order."""
    variables = {}
    for language, code in CODE_BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python":
            exec(code, variables)
        elif language == "sh":
            unwrapped = code.replace("\\\n", " ")
            for arguments in re.findall(r"^calmix (.*)", unwrapped, re.MULTILINE):
                run(*shlex.split(arguments, comments=True))


def write_sample_files(page):
    """Write a small file for each of the sample names that the page mentions."""
    y, logits = simulated(300, temperature=2)
    risk = softmax(logits)[:, 0]
    risks = {
        "label": np.where(y, "paid", "default"),
        "p_default": risk,
        "region": np.arange(300) % 2,
        "loan": np.arange(300),
    }
    tables = {
        "flowers.csv": flowers(80, seed=0) | {"id": range(80)},
        "new.csv": flowers(80, seed=1) | {"id": range(80)},
        "predictions.csv": {"label": y} | {f"logit_{k}": logits[:, k] for k in range(3)},
        "risks.csv": risks,
        "new_risks.csv": risks,
        "current.csv": risks | {"p_default": risk / 2},
        "both.csv": {"label": y == 0, "challenger": risk, "champion": risk / 2},
        "cohort.csv": {"label": y == 0, "p_True": risk, "years": np.arange(300) / 30},
        "patients.csv": {"status": (y + 1) % 3, "risk": risk, "months": np.arange(300) + 1},
        "log.csv": {
            "day": np.datetime64("2025-01-01") + np.arange(300),
            "label": y // 2,
            "p_1": softmax(logits / 2)[:, 2],
        },
    }
    logprobs = np.log(0.9 * softmax(np.column_stack([logits, logits.min(axis=1) - 1])))
    choices = {"label": np.array(list("ABCD"))[np.append(3, y[1:])]}
    choices |= {f"logprob_{name}": logprobs[:, k] for k, name in enumerate("ABCD")}
    tables["choices.csv"] = choices
    tables["new_choices.csv"] = choices
    tables["verdicts.csv"] = {
        "human": np.where(y, "no", "yes"),
        "yes": np.log(risk),
        "no": np.log1p(-risk),
    }
    text = page.read_text(encoding="utf-8")
    if "--correct" in text:  # Other pages write their own answers.csv, with `calmix predict`.
        tables["answers.csv"] = {"correct": y == 0, "stated": risk}
    for name, columns in tables.items():
        if name in text:
            write_csv(name, columns)
    if "photos" in text:
        write_images("photos", 30)


def skip_rendering(monkeypatch):
    """Draw every plot but render none, whether it goes into a report or into a named file."""

    def savefig(_figure, file, **_options):
        if not isinstance(file, str):
            file.write('<svg viewBox="0 0 1 1"></svg>')

    monkeypatch.setattr(Figure, "savefig", savefig)


def prose(page):
    return CODE_BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the anchors that a repository host gives to a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_docstrings():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 30
    assert not any(result.failed for result in results)


@pytest.mark.renders
def test_the_readme_runs_on_what_the_demo_leaves(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(demo, "_SEEDS", 3)
    assert "3. Calibrate" in run("demo").stdout
    skip_rendering(monkeypatch)
    # The tutorial runs the pretrained network. Here a small one takes its place, to save a minute.
    small_network = nn.Sequential(
        nn.Flatten(), nn.Linear(32 * 32, 32), nn.ReLU(), nn.Linear(32, 10)
    )
    monkeypatch.setattr("timm.create_model", lambda *_, **__: small_network)
    run_code(README)

    summary = json.loads(Path("calmix-demo/metrics.json").read_text())
    unmixed, _, sk_mixup = summary["methods"].values()
    assert sk_mixup["metrics"]["nll"]["value"] < unmixed["metrics"]["nll"]["value"]
    steps = summary["steps"]
    ece_before = steps["audit"]["metrics"]["ece"]["value"]
    assert steps["calibrated"]["metrics"]["ece"]["value"] < ece_before / 2
    assert steps["audit"]["verdict"]["status"] == "underconfident"
    near, *_, far = steps["mixes"]
    assert near["weight"] < 0.6
    assert far["weight"] > 0.99
    assert len(calmix.load("calmix-demo").classes) == 10


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if page.parent.name != "tutorials":  # A tutorial makes its own data.
        write_sample_files(page)
    skip_rendering(monkeypatch)
    run_code(page)


@pytest.mark.parametrize("page", [README, ROOT / "CHANGELOG.md", *PAGES], ids=page_name)
def test_the_links_resolve(page):
    broken = []
    for path, anchor in LOCAL_LINK.findall(prose(page)):
        target = page.parent / (path or page.name)
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


def test_the_reference_pages_name_everything():
    cli, api = ((ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("cli.md", "api.md"))
    flags = set(re.findall(r"--[\w-]+", str(list(interface.flag_promises()))))
    assert len(flags) > 30
    assert flags - set(re.findall(r"--[\w-]+", cli)) == set()
    modules = [calmix, calmix.mixing, calmix.nn, calmix.metrics, calmix.calibrators, calmix.plots]
    names = {name for module in modules for name in module.__all__ if not name.startswith("_")}
    assert names - set(re.findall(r"`(?:calmix\.)?(\w+)", api)) == set()


def test_the_help_names_every_method_and_calibrator():
    assert {*METHODS, *CALIBRATORS} <= set(
        re.findall(r"[\w-]+", re.sub(r"-\n +", "-", run("train", "--help").stdout))
    )
