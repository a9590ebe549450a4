"""The code in the README, the docs and the docstrings runs as written."""

import doctest
import importlib
import pkgutil
import re
import shlex

import numpy as np
import pytest
from support import ROOT, flowers, run, simulated, write_csv, write_pictures

import calmix

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [module.name for module in pkgutil.walk_packages(calmix.__path__, "calmix.") if "__main__" not in module.name]


def test_docstrings():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 30
    assert not any(result.failed for result in results)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_pages(page, tmp_path, monkeypatch):
    """Blocks run in order, beside small files of the names that the pages use."""
    monkeypatch.chdir(tmp_path)
    for name, seed in (("flowers.csv", 0), ("new.csv", 1)):
        write_csv(name, flowers(80, seed) | {"id": range(80)})
    write_pictures("photos", 30)
    y, logits = simulated(300, temperature=2)
    for name in ("predictions.csv", "new_predictions.csv"):
        write_csv(name, {"label": y, "region": np.arange(300) % 2} | {f"logit_{k}": logits[:, k] for k in range(3)})
    text, names = page.read_text(encoding="utf-8"), {}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(code, names)
        else:
            for line in re.findall(r"^calmix (.*)", code, re.MULTILINE):
                run(*shlex.split(line, comments=True))
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
