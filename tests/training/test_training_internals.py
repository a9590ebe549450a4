"""The training loop, the search among networks, and the building of a method from its settings."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import flowers, prepare

import calmix
from calmix._models.ensemble import EnsembleScorer
from calmix._models.tasks import TASKS
from calmix._training.learners.base import Callback
from calmix._training.learners.method_descriptions import method_title
from calmix._training.learners.methods import build_method
from calmix._training.learners.vectors import mixing_trial
from calmix._training.learners.vectors.candidates import HeldOut, NetworkCandidate
from calmix._training.learners.vectors.loop import NetworkTrainer
from calmix._training.learners.vectors.mlp import FoldMLP
from calmix._training.learners.vectors.piecewise_linear import PiecewiseLinear
from calmix._training.learners.vectors.search import EnsembleSearch
from calmix._training.settings import parse_settings
from calmix.mixing import MIT, CMixup, ManifoldMixup, Mixup, NoMixup, RegMixup, SKMixup
from calmix.report._training import describe_training


def named(name, settings, task):
    return build_method(name, parse_settings(settings), TASKS[task]("y", None))


def learner_for(target, **options):
    return prepare(
        flowers(300), target, drop={"kind", "price"} - {target}, **options
    ).prepared.learner


def trainer_of(learner):
    return NetworkTrainer(learner, HeldOut.choose(learner.data, learner.task.n_outputs), Callback())


def fit_network(learner, method, recipe):
    network = NetworkCandidate(method, recipe=recipe)
    trainer_of(learner).fit(network)
    return network


def judge_mixing(learner, control_outputs, mixed_outputs):
    """The search, after a mixed network with these held-out outputs has met its control."""
    recipe = learner.recipes[0]
    control = NetworkCandidate(NoMixup(), scaled_nlls=[1], recipe=recipe, outputs=control_outputs)
    mixed = NetworkCandidate(SKMixup(), scaled_nlls=[1], recipe=recipe, outputs=mixed_outputs)
    search = EnsembleSearch(learner, HeldOut.choose(learner.data, 3), None, 0, Callback())
    search.add([control])
    mixing_trial.judge_mixing(search, control, [mixed])
    return search


@pytest.mark.parametrize(
    ("name", "settings", "task", "expected"),
    [
        (
            "sk",
            ["tau-max=2", "space = memory"],
            "classification",
            SKMixup(tau_max=2, space="memory"),
        ),
        ("sk", [], "regression", SKMixup(space="label")),
        (
            "regmixup",
            ["mixer=sk", "mixer.tau_std=.5"],
            "regression",
            RegMixup(mixer=SKMixup(space="label", tau_std=0.5)),
        ),
        (
            "regmixup",
            ["mixer.alpha=2", "eta=1e-1"],
            "classification",
            RegMixup(mixer=Mixup(alpha=2), eta=0.1),
        ),
        (
            "manifold",
            ["layers=input,block1"],
            "classification",
            ManifoldMixup(layers=["input", "block1"]),
        ),
        ("mit", ["layers=auto"], "classification", MIT(layers="auto")),
    ],
)
def test_settings(name, settings, task, expected):
    assert named(name, settings, task) == expected
    words = method_title(expected).removeprefix(name).strip(" ()")
    assert named(name, words.split(", ") if words else [], "classification") == expected


def test_auto_stops_on_the_scaled_loss():
    curve = learner_for("kind", model="mlp").fit(None, 0, Callback()).summary.curve
    assert curve.kept_point == np.argmin(curve.scaled_nll) + 1 <= len(curve.raw_nll)


@pytest.mark.parametrize("epochs", [None, 6])
def test_a_kernel_that_mixes_nothing_gains_exactly_nothing(monkeypatch, epochs):
    """Another seed, or one more network in the ensemble, would each show a gain."""

    class Idle(NoMixup):
        pass

    monkeypatch.setattr(mixing_trial, "SKMixup", lambda **_: Idle())
    run = calmix.train(flowers(300), "kind", drop="price", model="mlp", epochs=epochs)
    summary = run.report.to_dict()
    scores, (*unmixed, mixed) = summary["out_of_fold_nll"], summary["candidates"]
    [control] = [one for one in unmixed if one["control"]]
    assert (scores["one_network"], scores["blend_mixed"]) == (
        scores["one_network_unmixed"],
        scores["blend_unmixed"],
    )
    assert (control["seed"], control["network"]) == (mixed["seed"], mixed["network"])
    assert mixed["share"] == 0
    assert "changed nothing" in summary["description"]["Mixing"]


@pytest.mark.parametrize(
    ("mixed_rows", "control_rows", "used"), [(1, 0, False), (60, 0, True), (60, 90, False)]
)
def test_mixing_joins_the_ensemble_only_for_a_clear_gain_that_its_control_lacks(
    mixed_rows, control_rows, used
):
    learner = learner_for("kind")
    truth = np.eye(3)[learner.data.train.y]
    plain = truth + np.random.default_rng(0).normal(size=truth.shape)

    def better_on(rows):
        return plain + 2 * truth * (np.arange(len(truth)) < rows)[:, None]

    search = judge_mixing(learner, better_on(control_rows), better_on(mixed_rows))
    assert type(search.best.members[0].method) is (SKMixup if used else NoMixup)


def test_a_mixed_head_that_is_no_better_may_still_share_the_ensemble():
    learner = prepare(flowers(4000), "kind", drop="price").prepared.learner
    learner = replace(learner, backbone={"model": "any"})
    truth = np.eye(3)[learner.data.train.y]
    rng = np.random.default_rng(0)
    mixed = truth + rng.normal(0, 1.2, truth.shape)
    control = truth + rng.normal(0, 1, truth.shape)
    search = judge_mixing(learner, control, mixed)
    assert search.mixing.ensemble_mixed > search.mixing.ensemble_unmixed > search.best.nll


def test_a_trailing_kernel_is_dropped_early(monkeypatch):
    monkeypatch.setattr(mixing_trial, "SKMixup", lambda **_: Mixup(alpha=50))
    x = np.random.default_rng(0).uniform(-3, 3, 400)
    learner = prepare({"x": x, "y": np.cos(3 * x)}, "y", model="mlp").prepared.learner
    summary = learner.fit(None, 0, Callback()).summary
    details = summary.details
    assert [(one.dropped, one.weight) for one in details.candidates[2:]] == [(True, 0)]
    assert details.mixing.network_gain.value < -0.01
    assert details.mixing.ensemble_gain is None
    assert details.mixing.epochs == 8
    assert "8 epochs" in describe_training(summary).description["Mixing"]


@pytest.mark.parametrize(
    ("scaled", "stalls"),
    [
        ([0.8, 0.7999, 0.7998, 0.7997], True),
        ([0.8, 0.79, 0.79, 0.79], False),
        ([0.3, 0.31, 0.31, 0.31], False),  # a clean table may gain again as the rate falls
        ([0.99, 0.99, 0.99, 0.99], False),  # the pattern may be yet to find
    ],
)
def test_patience_is_short_only_on_a_noisy_table(scaled, stalls):
    learner = learner_for("kind")
    stopping = trainer_of(learner).early_stopping
    losses = [fraction * stopping.constant_nll for fraction in scaled]
    network = NetworkCandidate(
        NoMixup(), raw_nlls=losses, scaled_nlls=losses, recipe=learner.recipes[0]
    )
    assert stopping.constant_nll == pytest.approx(np.log(3), abs=0.05)
    assert stopping.has_stalled(network) is stalls


@pytest.mark.parametrize(("fall_per_epoch", "stalls"), [(0.0001, True), (0.001, False)])
def test_a_regression_stops_once_its_gains_are_small(fall_per_epoch, stalls):
    learner = learner_for("price")
    losses = list(-1 - fall_per_epoch * np.arange(30))
    network = NetworkCandidate(
        NoMixup(), raw_nlls=losses, scaled_nlls=losses, recipe=learner.recipes[0]
    )
    assert trainer_of(learner).early_stopping.has_stalled(network) is stalls


@pytest.mark.parametrize(
    "method", [NoMixup(), SKMixup(space="label"), CMixup(), ManifoldMixup()], ids=method_title
)
def test_a_member_learns_nothing_from_the_labels_of_its_own_fold(method):
    learner = learner_for("price", epochs=1)
    own, rows, outputs = learner.data.folds == 0, learner.data.train, []
    y = learner.task.encode(rows.y).astype(float)
    # The distances between the labels stay as they are, so the same numbers are drawn.
    for scale in (1, -1):
        data = learner.data._replace(train=replace(rows, y=y * np.where(own, scale, 1)))
        changed = replace(learner, data=data, task=replace(learner.task, centre=0, scale=1))
        outputs.append(fit_network(changed, method, learner.recipes[1]).outputs)
    assert not np.allclose(outputs[0][~own], outputs[1][~own], atol=1e-4)
    assert np.array_equal(outputs[0][own], outputs[1][own])


@pytest.mark.parametrize("target", ["kind", "price"])
def test_the_numpy_scorer_computes_what_the_torch_networks_do(target):
    learner = learner_for(target, epochs=2)
    x = learner.data.train.features
    for recipe in learner.recipes:
        settings, weights = fit_network(learner, NoMixup(), recipe).saved()
        network = FoldMLP(x.shape[1], learner.task.n_outputs, recipe.architecture)
        network.eval().requires_grad_(False)
        network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        architecture = {"members": [{"kind": "mlp", "share": 1, "settings": settings}]}
        outputs, _ = EnsembleScorer(
            architecture, {f"members.0.{name}": one for name, one in weights.items()}
        )(x)
        assert outputs == pytest.approx(network(torch.tensor(x)).mean(dim=1).numpy(), abs=1e-5)


def test_a_feature_that_is_constant_in_the_sample_gets_no_bins():
    x = torch.stack([torch.zeros(50), torch.arange(50.0)], dim=1)
    encoding = PiecewiseLinear(n_features=2, n_numeric=2, n_bins=4)
    encoding.fit(x, torch.arange(2))
    assert not encoding.slope[:, 0].any()
    assert encoding.slope[:, 1].all()
