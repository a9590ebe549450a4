"""The documented interface as data: what each name, command and JSON object promises.

`python tests/interface.py` adds the present promises to interface.txt. It never removes one.
"""

import contextlib
import dataclasses
import importlib
import inspect
import re
import tempfile
import warnings
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import typer
from support import (
    ROOT,
    flowers,
    gaussians,
    read_csv,
    run_json,
    simulated,
    softmax,
    write_csv,
    write_images,
)

import calmix
from calmix.cli import app

RECORD = Path(__file__).with_name("interface.txt")
MODULES = [
    f"calmix{name}"
    for name in ("", ".calibrators", ".estimators", ".metrics", ".mixing", ".nn", ".plots")
]
PAGES = [
    path.read_text(encoding="utf-8")
    for path in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md"))
    if path.stem != "architecture"
]
MANUAL = set(
    re.findall(r"\w+", " ".join(re.findall(r"```.*?```|`.*?`", "".join(PAGES), re.DOTALL)))
)
MANUAL |= {"feature_names_in_", "n_features_in_"}  # scikit-learn's manual shows these
ONLY_RETURNED = (
    "Comparison",
    "Monitoring",
    "Predictor",
    "Report",
    "Run",
    "Tuning",
)  # nobody else constructs these
INTERNAL = (
    "encoder",
    "scorer",
    "postprocessor",
    "check_inputs",
    "draw_mixes",
    "run_model",
    "sample_weights",
)
INTERNAL += ("label_pairs",)


def arguments(function):
    """Return a signature's promises.

    A new argument adds some. Removing, moving or requiring one, or changing its default, breaks
    one.
    """
    parameters = [
        one
        for one in inspect.signature(function).parameters.values()
        if one.name not in ("self", "cls")
    ]
    required = [
        one.name for one in parameters if one.default is one.empty and one.kind != one.VAR_KEYWORD
    ]
    promises = {f"requires({','.join(required)})"}
    for position, one in enumerate(parameters):
        if one.kind not in (one.KEYWORD_ONLY, one.VAR_KEYWORD):
            promises.add(f"{position}:{'*' * (one.kind == one.VAR_POSITIONAL)}{one.name}")
        if one.kind in (one.KEYWORD_ONLY, one.POSITIONAL_OR_KEYWORD):
            promises.add(one.name + ("" if one.default is one.empty else f"={one.default!r}"))
    return promises


def is_shown(name, kind):
    """Whether the manual has it as code, or the class's own help names it."""
    return name in MANUAL or bool(
        re.search(rf"[`.]{name}\b|^    {name}: ", inspect.getdoc(kind), re.MULTILINE)
    )


def members(kind):
    """By name, those that calmix defines."""
    owners = [owner for owner in kind.__mro__[::-1] if owner.__module__.startswith("calmix")]
    found = (
        {field.name: None for field in dataclasses.fields(kind)}
        if dataclasses.is_dataclass(kind)
        else {}
    )
    found |= {key: member for owner in owners for key, member in vars(owner).items()}
    public = (key for key in found if not key.startswith("_") or key == "__call__")
    return {key: found[key] for key in public if key not in INTERNAL and is_shown(key, kind)}


def public_names():
    for module in map(importlib.import_module, MODULES):
        for name in module.__all__:
            yield f"{module.__name__}.{name}", getattr(module, name)


def python_promises():
    for path, value in public_names():
        module, _, name = path.rpartition(".")
        yield module, {name}
        if callable(value) and name not in ONLY_RETURNED and not name.startswith("Calmix"):
            yield f"{path}()", arguments(value)
        if inspect.isclass(value):
            bases = (base.__name__ for base in value.__mro__[1:-1])
            known = {
                "Calibrator",
                "Method",
                "Mixer",
                "ValueError",
                "UserWarning",
                "BaseEstimator",
                "tuple",
            }
            yield path, {*members(value), *(f"is({base})" for base in bases if base in known)}
            for key, member in members(value).items():
                if inspect.isfunction(member):
                    yield f"{path}.{key}()", arguments(member)


def fitted_promises():
    (y, logits), (amounts, mean, std) = simulated(100, temperature=2), gaussians(100)
    calibrators, frame = calmix.calibrators, pd.DataFrame(logits, columns=list("abc"))
    others = "Calibrator", "load", "PerLabel", "PriorShift", "VarianceScaling"
    fitted = [getattr(calibrators, name)() for name in calibrators.__all__ if name not in others]
    fitted = [
        one.fit(softmax(logits), y) for one in (*fitted, calibrators.PriorShift([0.2, 0.3, 0.5]))
    ]
    fitted.append(calibrators.VarianceScaling().fit(mean, std, amounts))
    fitted.append(calmix.MixupClassifier("none", epochs=1).fit(frame, y))
    fitted.append(calmix.MixupRegressor("none", epochs=1).fit(frame, amounts))
    for one in fitted:
        yield (
            f"fitted {type(one).__name__}",
            {key for key in vars(one) if key.endswith("_") and is_shown(key, type(one))},
        )


def flag_promises():
    for name, command in typer.main.get_command(app).commands.items():
        yield (
            f"calmix {name}",
            {f"requires({','.join(one.opts[0] for one in command.params if one.required)})"},
        )
        for one in command.params:
            yield (
                f"calmix {name}",
                {flag if one.required else f"{flag}={one.default}" for flag in one.opts},
            )
            yield f"calmix {name}", {f"{flag}..." for flag in one.opts if one.multiple}


def keys(path, value):
    if isinstance(value, list):
        for item in value:
            yield from keys(f"{path}[]", item)
    elif isinstance(value, dict) and list(value) == ["value", "low", "high"]:
        parent, _, key = path.rpartition(".")
        yield parent, {f"{key}(interval)"}
    elif isinstance(value, dict):
        yield path, set(value)
        for key, inner in value.items():
            yield from keys(f"{path}.{key}", inner)


def json_promises():
    y, logits = simulated(300, temperature=2)
    write_csv(
        "p.csv",
        {"label": y, "g": np.arange(300) % 2} | {f"logit_{k}": logits[:, k] for k in range(3)},
    )
    risks = {"label": y // 2, "g": np.arange(300) % 2, "p_1": softmax(logits)[:, 2]}
    write_csv("risks.csv", risks)
    write_csv("old.csv", risks | {"p_1": risks["p_1"] / 2})
    write_csv("log.csv", risks | {"at": np.arange(300) // 10, "p_1": risks["p_1"] / 9})
    write_csv("deaths.csv", risks | {"at": np.arange(300) // 10, "label": (y + 2) % 3})
    early_labels = [*(y // 2)[:150], *[""] * 150]
    write_csv("stale.csv", risks | {"at": np.arange(300) // 10, "label": early_labels})
    write_csv("t.csv", flowers())
    write_csv("later.csv", flowers() | {"soil": ["chalk"] * 200})
    write_csv("labels.csv", {"label_a": y // 2, "p_a": softmax(logits)[:, 2]})
    write_images("photos", 45, size=8)
    kinds, prices = (
        f"t.csv --target {a} --drop {b} --epochs 2"
        for a, b in (("kind", "price"), ("price", "kind"))
    )
    commands = {
        "train": f"train {kinds} --calibrator temperature --group soil --out run",
        "train(regression)": f"train {prices} --method none --calibrator variance --out amounts",
        "train(images)": "train photos --epochs 2 --calibrator temperature --out images",
        "predict": "predict run t.csv --level 0.8 --error-rate 0.4 --out answers.csv",
        "predict(regression)": "predict amounts t.csv --level 0.8 --out amounts.csv",
        "audit(intervals)": "audit amounts.csv --level 0.8",
        "audit(multilabel)": "audit labels.csv --multilabel",
        "predict(drift)": "predict run later.csv --out later-answers.csv",
        "audit": "audit p.csv --group g --max-ece 0.9",
        "calibrate": "calibrate p.csv --calibrator temperature --out calibrator",
        "audit(risk)": "audit risks.csv --group g --threshold 0.2 --baseline old.csv",
        "calibrate(risk)": "calibrate risks.csv --calibrator platt --out risks",
        "predict(risk)": (
            "predict risks risks.csv --costs 1:4 --prevalence 0.1 --level 0.8 --per-class "
            "--out acts.csv"
        ),
        "predict(recall)": "predict risks risks.csv --min-recall 0.5 --out found.csv",
        "calibrate(multilabel)": "calibrate labels.csv --multilabel --calibrator platt --out tags",
        "predict(multilabel)": "predict tags labels.csv --min-precision 0.1 --out tags.csv",
        "audit(follow-up)": "audit log.csv --follow-up at --horizon 20",
        "audit(competing)": "audit deaths.csv --follow-up at --horizon 20 --competing 2",
        "monitor": "monitor log.csv --time at",
        "monitor(groups)": "monitor stale.csv --time at --group g",
        "compare": f"compare {kinds} --methods mixup,cutmix --seeds 1 --out compared",
        "tune": f"tune {kinds} --trials 1 --out tuned",
    }
    for name, command in commands.items():
        result = run_json(*command.split())
        if name.startswith("train("):
            result["review"] = None  # a perfect model has no mistakes to list
        yield from keys(name, result)
    for name in (
        "answers.csv",
        "amounts.csv",
        "acts.csv",
        "run/predictions.csv",
        "images/predictions.csv",
    ):
        yield name, set(read_csv(name))


def evaluation_promises():
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(16, 3))
    loader = [(torch.rand(60, 1, 4, 4), torch.arange(60) % 3)]
    result = calmix.nn.evaluate(model, loader, ood={"name": loader}).to_dict()
    yield from keys("nn.evaluate", {key: result[key] for key in ("shifts", "ood", "outliers")})


def current():
    found = defaultdict(set)
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", calmix.CalmixWarning)
        for path, promises in (
            *python_promises(),
            *fitted_promises(),
            *flag_promises(),
            *json_promises(),
            *evaluation_promises(),
        ):
            found[path] |= promises
    return found


def recorded():
    lines = (line.split(": ", 1) for line in RECORD.read_text(encoding="utf-8").splitlines())
    return {path: set(promises.split("; ")) for path, promises in lines}


def is_kept(promise, now):
    """An argument that was required may become optional."""
    if promise.startswith("requires("):
        required = (set(one[9:-1].split(",")) for one in now if one.startswith("requires("))
        return any(names <= {*promise[9:-1].split(","), ""} for names in required)
    return promise in now or any(one.startswith(f"{promise}=") for one in now)


def broken(before, after):
    lost = {
        path: {one for one in before[path] if not is_kept(one, after.get(path, ()))}
        for path in before
    }
    return {path: promises for path, promises in lost.items() if promises}


if __name__ == "__main__":
    merged = current()
    for path, promises in recorded().items():
        merged[path] |= promises
    lines = (
        f"{path}: {'; '.join(sorted(merged[path]))}\n" for path in sorted(merged) if merged[path]
    )
    RECORD.write_text("".join(lines), encoding="utf-8")
