"""The public signatures, flags and JSON keys, against interface.txt.

Programs rely on every line of that file: a line may be added, or gain optional parts, and nothing may leave it.
"""

import importlib
import inspect
from pathlib import Path

import numpy as np
import typer
from support import flowers, read_csv, run_json, simulated, write_csv, write_pictures

from calmix.cli import app

MODULES = "calmix", "calmix.calibrators", "calmix.estimators", "calmix.metrics", "calmix.mixing", "calmix.plots"
ONLY_RETURNED = "Comparison", "Predictor", "Report"


def signature(function):
    parameters = (one.replace(annotation=one.empty) for one in inspect.signature(function).parameters.values())
    return str(inspect.Signature([one for one in parameters if one.name not in ("self", "cls")]))


def python_lines():
    seen = set()
    for module in map(importlib.import_module, MODULES[::-1]):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            plain = not callable(value) or value in seen or name in ONLY_RETURNED or name.startswith("Calmix")
            yield path + ("" if plain else signature(value))
            owners = [kind for kind in getattr(value, "__mro__", ()) if kind.__module__.startswith("calmix")]
            members = {key: (kind, member) for kind in owners[::-1] for key, member in vars(kind).items()}
            public = {key: found for key, found in members.items() if not key.startswith(("_", "set_"))}
            if public and value not in seen:
                yield f"{path} has {' '.join(sorted(public))}"
                for key, (_, member) in public.items():
                    if inspect.isfunction(member):
                        yield f"{module.__name__} .{key}{signature(member)}"
            seen.add(value)


def flag_lines():
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            default = "required" if option.required else f"= {option.default}"
            yield f"calmix {name} {' '.join(option.opts)} {default}"


def key_lines(path, value):
    if isinstance(value, list):
        for item in value[:1]:
            yield from key_lines(f"{path}[]", item)
    elif isinstance(value, dict) and list(value) != ["value", "low", "high"]:
        yield f"{path}: {' '.join(sorted(value))}"
        for key, inner in value.items():
            yield from key_lines(f"{path}.{key}", inner)


def json_lines():
    y, logits = simulated(300, temperature=2)
    write_csv("p.csv", {"label": y, "g": np.arange(300) % 2} | {f"logit_{k}": logits[:, k] for k in range(3)})
    write_csv("t.csv", flowers())
    write_pictures("photos", 45, size=8)
    kinds, prices = (f"t.csv --target {a} --drop {b} --epochs 2" for a, b in (("kind", "price"), ("price", "kind")))
    commands = {
        "train": f"train {kinds} --method sk --calibrator temperature --group soil --out run",
        "train(regression)": f"train {prices} --method none --calibrator variance --out amounts",
        "train(pictures)": "train photos --epochs 2 --calibrator temperature --out pictures",
        "predict": "predict run t.csv --level 0.8 --error-rate 0.4 --out answers.csv",
        "predict(regression)": "predict amounts t.csv --level 0.8 --out amounts.csv",
        "audit": "audit p.csv --group g --max-ece 0.9",
        "calibrate": "calibrate p.csv --calibrator temperature --out repair",
        "compare": f"compare {kinds} --methods mixup,cutmix --seeds 1 --out compared",
        "tune": f"tune {kinds} --trials 1 --out tuned",
    }
    for name, command in commands.items():
        result = run_json(*command.split())
        result.pop("review", None) if name.startswith("train(") else None  # a perfect model has no mistakes to list
        yield from key_lines(name, result)
    for name in ("answers.csv", "amounts.csv"):
        yield f"{name}: {' '.join(read_csv(name))}"


def test_the_interface_is_as_recorded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    current = sorted({*python_lines(), *flag_lines(), *json_lines()})
    Path("interface.txt").write_text("\n".join(current) + "\n", encoding="utf-8")
    recorded = Path(__file__).with_name("interface.txt").read_text(encoding="utf-8").splitlines()
    assert current == recorded, f"If nothing was taken away, record the additions by copying {tmp_path}/interface.txt"
