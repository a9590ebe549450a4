"""Settings that matter only on CUDA, checked without a GPU."""

import pytest
import torch
from support import ROOT

import calmix
from calmix._models.networks import devices
from calmix._training.learners.pixels import processes
from calmix._utils.devices import ProcessLayout


def convolutions_use_tf32():
    cudnn = torch.backends.cudnn
    return cudnn.conv.fp32_precision == "tf32" if hasattr(cudnn, "conv") else cudnn.allow_tf32


@pytest.mark.parametrize("name", ["1-convnet", "2-frozen"])
def test_prediction_turns_tf32_off_and_on_again(name, monkeypatch):
    monkeypatch.setattr(
        "calmix._models.networks.pixel_scorer.without_tf32",
        lambda _: devices.without_tf32(torch.device("cuda")),
    )
    folder = ROOT / "tests/saved/runs" / name
    predictor = calmix.load(folder)
    used_tf32 = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda *_: used_tf32.add(convolutions_use_tf32())
    ):
        predictor.predict_proba(folder / "input.csv")
    assert used_tf32 == {False}
    assert convolutions_use_tf32()


@pytest.mark.parametrize(("has_nccl", "backend"), [(True, "nccl"), (False, "gloo")])
def test_several_gpus_use_nccl_only_if_torch_has_it(has_nccl, backend, monkeypatch):
    class UnlaunchedFabric:
        def __init__(self, strategy, **_):
            self.strategy = strategy

        def launch(self):
            pass

    monkeypatch.setattr(processes, "Fabric", UnlaunchedFabric)
    monkeypatch.setattr(processes, "best_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(processes, "gains_from_bf16", lambda _: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.distributed, "is_nccl_available", lambda: has_nccl)
    group = processes.Processes.start(ProcessLayout(devices=2))
    assert group.fabric.strategy.process_group_backend == backend
