"""Finding a model's layers, whatever the model looks like."""

from collections import UserDict
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from calmix import CalmixError, CalmixWarning
from calmix.mixing import MIT, ManifoldMixup, Mixup, NoMixup, RegMixup, SKMixup

X, Y, IDS = torch.linspace(-2, 2, 32).reshape(8, 4), torch.arange(8) % 3, torch.arange(8)


class HeadFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.classifier, self.unused, self.encoder = (
            nn.Linear(6, 3),
            nn.Linear(2, 2),
            nn.Linear(4, 6),
        )

    def forward(self, x):
        return self.classifier(input=self.encoder(x).tanh())


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(10, 4), nn.Linear(4, 3)

    def forward(self, input_ids, attention_mask):
        return SimpleNamespace(
            logits=self.head((self.tokens(input_ids) * attention_mask[..., None]).mean(dim=1))
        )


def plain():
    return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 3))


def test_the_head_is_the_last_linear_to_run():
    model = HeadFirst()
    mix, points = SKMixup().step(model, X, Y).mix, model.encoder(X).tanh()
    squared = (points - points[mix.partner]).square().sum(dim=1)
    torch.testing.assert_close(mix.distance, squared / squared.mean())


@pytest.mark.parametrize("is_attached", [False, True])
def test_manifold_mixup_mixes_at_the_last_linear_to_run(is_attached):
    model = HeadFirst()
    method = ManifoldMixup()
    if is_attached:
        method.attach(model)
    torch.manual_seed(0)
    at_head = 0
    for _ in range(10):
        step = method.step(model, X, Y)
        is_at_head = torch.allclose(step.output, step.mix(model(X)), atol=1e-6)
        assert is_at_head or torch.equal(step.output, model(step.mix(X)))
        at_head += is_at_head
    assert 0 < at_head < 10


def test_finding_the_head_changes_neither_the_model_nor_the_random_numbers():
    def step_with(layers):
        torch.manual_seed(0)
        model = Text()
        model.tokens = nn.Sequential(model.tokens, nn.Linear(4, 4), nn.BatchNorm1d(5), nn.Dropout())
        x = {"input_ids": torch.randint(10, (8, 5)), "attention_mask": torch.ones(8, 5).long()}
        return ManifoldMixup(layers=layers).loss(model, x, Y), model.state_dict()

    torch.testing.assert_close(step_with("auto"), step_with(["head:input"]), rtol=0, atol=0)


def test_a_head_that_runs_twice_is_not_half_mixed():
    class TwoDropouts(HeadFirst):
        def forward(self, x):
            features = self.encoder(x)
            return sum(self.classifier(nn.functional.dropout(features)) for _ in range(2))

    with pytest.raises(CalmixError, match="'classifier' runs 2 times"):
        ManifoldMixup().loss(TwoDropouts(), X, Y)


@pytest.mark.parametrize(
    ("settings", "passes"), [({}, 2), ({"space": "memory"}, 1), ({"space": "input"}, 1)]
)
def test_only_the_embedding_space_pays_a_pass_and_batchnorm_sees_it(settings, passes):
    model = plain()
    SKMixup(**settings).loss(model, X, Y, ids=IDS)
    assert model[1].num_batches_tracked == passes


@pytest.mark.parametrize("space", ["embedding", "memory", "label"])
def test_given_features_win(space):
    model, features = plain(), torch.arange(8.0)
    mix = SKMixup(space=space).step(model, X, Y, features=features).mix
    squared = (features - features[mix.partner]).square()
    torch.testing.assert_close(mix.distance, squared / squared.mean())
    assert model[1].num_batches_tracked == 1


@pytest.mark.parametrize(
    "method", [NoMixup(), ManifoldMixup(mixer=SKMixup()), ManifoldMixup(layers="tokens")], ids=repr
)
def test_token_ids_in_a_mapping(method):
    model, tokens = (
        Text(),
        UserDict(input_ids=torch.randint(10, (8, 5)), attention_mask=torch.ones(8, 5).long()),
    )
    step = method.step(model, tokens, Y)
    torch.testing.assert_close(step.output, step.mix(model(**tokens).logits))


@pytest.mark.parametrize(
    "method", [SKMixup(), Mixup(), RegMixup(), MIT(), ManifoldMixup(layers=["input"])], ids=repr
)
def test_token_ids_are_never_interpolated(method):
    with pytest.raises(CalmixError, match="ManifoldMixup"):
        method.loss(
            Text(), {"input_ids": torch.ones(8, 5).long(), "attention_mask": torch.ones(8, 5)}, Y
        )


def test_two_inputs_and_two_outputs():
    class Gaussian(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(8, 2)

        def forward(self, first, second):
            return self.head(torch.cat([first, second], dim=1)).unbind(dim=1)

    def criterion(output, y):
        return nn.functional.gaussian_nll_loss(output[0], y, output[1].exp())

    step = RegMixup(mixer=SKMixup()).step(Gaussian(), [X, X], Y.float(), criterion)
    assert step.loss.isfinite()
    assert [part.shape for part in step.output] == [(8,), (8,)]


@pytest.mark.parametrize("compiler", ["wrapper", "in place", "forward"])
def test_a_model_compiled_earlier(compiler):
    torch.compiler.reset()
    model = plain()
    if compiler == "wrapper":
        model = torch.compile(model, backend="eager")
    elif compiler == "in place":
        model.compile(backend="eager")
    else:
        model.forward = torch.compile(model.forward, backend="eager")
    model(X)
    assert SKMixup(head="2").step(model, X, Y).mix.distance.any()
    for method in (SKMixup(space="memory"), ManifoldMixup(layers=["1"])):
        with pytest.warns(CalmixWarning, match=r"torch.compile\(method.attach\(model\)\)"):
            assert method.loss(model, X, Y, ids=IDS).isfinite()


def test_inside_a_compiled_function():
    torch.compiler.reset()
    model = plain()
    assert torch.compile(lambda: SKMixup().loss(model, X, Y), backend="eager")().isfinite()


def test_attached_too_late():
    torch.compiler.reset()
    method, model = SKMixup(space="memory"), torch.compile(plain(), backend="eager")
    model(X)
    with pytest.raises(CalmixError, match=r"did not fire.*before torch.compile"):
        method.loss(method.attach(model), X, Y, ids=IDS)


@pytest.mark.parametrize("reentrant", [True, False])
def test_mixing_inside_a_checkpoint_never_gives_wrong_gradients(reentrant):
    class Checkpointed(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.block, self.head = (
                nn.Linear(4, 4),
                nn.Sequential(nn.Tanh(), nn.Tanh()),
                nn.Linear(4, 3),
            )

        def forward(self, x):
            return self.head(checkpoint(self.block, self.stem(x), use_reentrant=reentrant))

    with pytest.raises(CalmixError, match="checkpoint"):
        ManifoldMixup(layers=["block.0"]).loss(Checkpointed(), X, Y).backward()
    ManifoldMixup(layers=["head:input"]).loss(Checkpointed(), X, Y).backward()


@pytest.mark.parametrize(
    ("method", "model", "message"),
    [
        (SKMixup(), nn.Sequential(nn.Tanh()), r"no nn.Linear.*head="),
        (SKMixup(space="memory"), nn.Sequential(nn.Tanh()), r"no nn.Linear.*head="),
        (SKMixup(), torch.tanh, "must be an nn.Module"),
        (SKMixup(head="clasifier"), HeadFirst(), "Did you mean 'classifier'"),
        (SKMixup(head="unused"), HeadFirst(), "'unused' did not fire"),
        (SKMixup(), nn.Sequential(nn.Flatten(0), nn.Linear(32, 3)), "not one embedding for each"),
        (ManifoldMixup(layers=["input", "encodr"]), HeadFirst(), "Did you mean 'encoder'"),
        (ManifoldMixup(layers=["unused"]), HeadFirst(), "'unused' did not fire"),
        (
            ManifoldMixup(layers=["0"]),
            nn.Sequential(nn.Flatten(0), nn.Linear(32, 3)),
            "examples first",
        ),
        (ManifoldMixup(), nn.Tanh(), "layers="),
        (MIT(layers=["unused"]), HeadFirst(), "'unused' did not fire"),
    ],
)
def test_nothing_trains_on_the_wrong_thing(method, model, message):
    with pytest.raises(CalmixError, match=message):
        method.loss(model, X, Y, ids=IDS)
