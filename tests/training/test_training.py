import numpy as np
import pytest
import torch
from support import flowers

from calmix import CalmixError
from calmix._tables.read import read_table
from calmix._training.conclude import for_network, units_of
from calmix._training.methods import named, title
from calmix._training.objectives import OBJECTIVES
from calmix._training.rows import Columns
from calmix._training.tables import search
from calmix._training.tables.fitting import train
from calmix._training.tables.folds import Folds, Trial
from calmix._training.tables.rows import prepare
from calmix._training.tables.shapes import shapes
from calmix.mixing import MIT, CMixup, ManifoldMixup, Mixup, NoMixup, RegMixup, SKMixup
from calmix.mixing._names import METHODS


def prepared(target, rows=300):
    return prepare(read_table(flowers(rows)), Columns(target, drop={"kind", "price"} - {target}), None, seed=0)


@pytest.mark.parametrize(
    ("name", "settings", "task", "expected"),
    [
        ("sk", ["tau-max=2", "space = memory"], "classification", SKMixup(tau_max=2, space="memory")),
        ("sk", [], "regression", SKMixup(space="label")),
        (
            "regmixup",
            ["mixer=sk", "mixer.tau_std=.5"],
            "regression",
            RegMixup(mixer=SKMixup(space="label", tau_std=0.5)),
        ),
        ("regmixup", ["mixer.alpha=2", "eta=1e-1"], "classification", RegMixup(mixer=Mixup(alpha=2), eta=0.1)),
        ("manifold", ["layers=input,block1"], "classification", ManifoldMixup(layers=["input", "block1"])),
        ("mit", ["layers=auto"], "classification", MIT(layers="auto")),
    ],
)
def test_settings(name, settings, task, expected):
    assert named(name, settings, task) == expected
    words = title(expected).removeprefix(name).strip(" ()")
    assert named(name, words.split(", ") if words else [], "classification") == expected


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mixupp", [], "Did you mean 'mixup'"),
        ("sk", ["taumax=1"], "Did you mean 'tau_max'"),
        ("sk", ["tau_max"], "KEY=VALUE"),
        ("sk", ["tau_max=big"], "above 0, not 'big'"),
        ("sk", ["mixer=mixup"], "no setting 'mixer'"),
        ("none", ["alpha=1"], "It has none"),
        ("auto", ["alpha=1"], "name a method"),
        ("regmixup", ["mixer=mit"], "wraps a mixer"),
    ],
)
def test_bad_settings(name, settings, message):
    with pytest.raises(CalmixError, match=message):
        named(name, settings, "classification")


@pytest.mark.parametrize("target", ["kind", "price"])
@pytest.mark.parametrize(
    ("name", "settings"), [*((name, []) for name in METHODS), ("sk", ["space=memory"]), ("mit", ["layers=auto"])]
)
def test_every_method_learns_or_says_why_not(name, settings, target):
    rows = prepared(target)
    method = named(name, settings, rows.target.task)
    if name == "cutmix" or (name, target) == ("rankmixup", "price"):
        with pytest.raises(CalmixError, match=r"needs (images|class ids)"):
            train(rows, method)
        return
    metrics = train(rows, method, epochs=12).report.to_dict()["metrics"]
    assert metrics["accuracy"]["value"] > 0.7 if target == "kind" else metrics["rmse"]["value"] < 45


def test_auto_stops_on_the_rescaled_loss_and_says_what_mixing_did():
    report = train(prepared("kind"), None).report
    summary, history = report.to_dict(), report._context.history
    assert history.kept_epoch == np.argmin(history.curves["Rescaled"]) + 1 <= summary["epochs"]["run"]
    tried, scores = summary["candidates"], summary["out_of_fold_nll"]
    assert [one["method"]["name"] for one in tried[:3]] == ["none", "none", "sk"]
    assert sum(one["share"] for one in tried) == pytest.approx(1)
    assert summary["method"] == max(tried, key=lambda one: one["share"])["method"]
    assert scores["blend"] <= min(one["validation_nll"] for one in tried[:2]) + 1e-12
    assert "in one network" in report._context.facts["Mixing"]


@pytest.mark.parametrize(("better_rows", "used"), [(1, False), (60, True)])
def test_mixing_joins_the_blend_only_for_a_clear_gain(better_rows, used):
    rows = prepared("kind")
    y, rng = rows.training.y.astype(np.int64), np.random.default_rng(0)
    folds = Folds(rows, y, OBJECTIVES["classification"])
    plain = np.eye(3)[y] + rng.normal(size=(len(y), 3))
    mixed = plain + 2 * np.eye(3)[y] * (np.arange(len(y)) < better_rows)[:, None]
    shape = shapes(rows, None)[0]
    trials = [Trial(NoMixup(), shape=shape, output=plain), Trial(SKMixup(), shape=shape, output=mixed)]
    found = search.Search(folds, 0, print, dropping=True, trials=trials)
    assert found.blend(trials).trials[0] is trials[1]
    assert (found.chosen().trials[0] is trials[1]) == used


def test_a_hopeless_kernel_is_dropped_early(monkeypatch):
    monkeypatch.setitem(search._KERNELS, "regression", [Mixup(alpha=50)])
    x = np.random.default_rng(0).uniform(-3, 3, 400)
    summary = train(prepare(read_table({"x": x, "y": np.cos(3 * x)}), Columns("y"), None, 0), None).report.to_dict()
    assert (summary["candidates"][-1]["dropped"], summary["candidates"][-1]["share"]) == (True, 0)


@pytest.mark.parametrize("method", [NoMixup(), SKMixup(space="label"), CMixup(), ManifoldMixup()], ids=title)
def test_a_member_learns_nothing_from_the_labels_of_its_own_fold(method):
    rows = prepared("price")
    own, shape = rows.folds == 0, shapes(rows, epochs=1)[1]
    outputs = []
    for scale in (1, -1):  # the distances between the labels stay as they are, so the same numbers are drawn
        y = for_network(rows.training, units_of(rows))[1] * np.where(own, scale, 1).astype(np.float32)
        folds = Folds(rows, y, OBJECTIVES["regression"])
        outputs.append(folds.fit(shape, method, (0,), lambda *_: None, lambda _: False).output)
    assert not np.allclose(outputs[0][~own], outputs[1][~own], atol=1e-4)
    assert np.array_equal(outputs[0][own], outputs[1][own])


@pytest.mark.parametrize("numbers", [1, 20])
def test_noise_cannot_be_learned_out_of_fold(numbers):
    rng = np.random.default_rng(0)
    table = {f"x{k}": rng.normal(size=1500) for k in range(numbers)} | {"y": rng.integers(2, size=1500)}
    table["shop"] = [f"s{number}" for number in rng.integers(300, size=1500)]
    summary = train(prepare(read_table(table), Columns("y"), None, 0), SKMixup(), epochs=15).report.to_dict()
    assert summary["out_of_fold_nll"]["blend"] == pytest.approx(np.log(2), abs=0.01)


def test_torch_is_left_as_it_was_and_only_the_seed_matters():
    rows, state, threads = prepared("kind"), torch.get_rng_state(), torch.get_num_threads()
    first = train(rows, SKMixup(), epochs=2).predictions.values
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.get_num_threads() == threads
    torch.manual_seed(99)
    assert np.array_equal(train(rows, SKMixup(), epochs=2).predictions.values, first)
    assert not np.array_equal(train(rows, SKMixup(), epochs=2, seed=1).predictions.values, first)


def test_no_probability_is_beyond_what_the_rows_can_show():
    table = {"x": np.linspace(-1, 1, 200), "y": np.arange(200) >= 100}
    with pytest.warns(UserWarning, match="alone predicts"):
        run = train(prepare(read_table(table), Columns("y"), None, seed=0), NoMixup(), epochs=40)
    assert run.predictor.predict_proba({"x": [-1e9, 1e9]}).min() > 1e-3


def test_the_predicted_std_follows_the_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, 2000)
    table = {"x": x, "y": 1e6 + 1e3 * rng.normal(x, np.where(x > 0, 1, 0.2))}
    run = train(prepare(read_table(table), Columns("y"), None, seed=0), NoMixup(), epochs=30)
    mean, std = run.predictor.predict({"x": [-0.6, 0.6]}, return_std=True)
    assert mean == pytest.approx([1e6 - 600, 1e6 + 600], abs=200)
    assert std == pytest.approx([200, 1000], rel=0.3)


def test_one_like_row_in_a_hundred_is_an_outlier_and_unlike_rows_are():
    def table(rows, seed):
        a, noise = np.random.default_rng(seed).normal(size=(2, rows))
        return {"a": a, "b": a + noise / 4, "y": a + noise > 0}

    run = train(prepare(read_table(table(8000, 0)), Columns("y"), None, seed=0), NoMixup(), epochs=3)
    assert run.predictor.predict_outlier(table(20_000, 1)).mean() == pytest.approx(0.01, abs=0.007)
    assert run.predictor.predict_outlier({"a": [2, -2, 0.5], "b": [-2, 2, 0.5]}).tolist() == [True, True, False]
