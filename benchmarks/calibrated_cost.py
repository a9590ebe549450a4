"""Measure the time that `Calibrated.predict` adds to a ResNet-18, and the memory of `fit`.

`predict` is asked for everything: prediction sets, abstention and the outlier flag. The time that
it adds is that of a call, less that of the forward pass inside the same call, which other load on
the machine hardly disturbs. The time of the hooks in that pass counts as added.
The memory is the process's peak after fitting on ever more images.

    python calibrated_cost.py
"""

import resource
import statistics
import time
import warnings
from collections.abc import Iterator

import timm
import torch
from common import make_parser, print_table

from calmix.nn import Calibrated

CLASSES = 10
FIT_SIZE = 32
FIT_BATCH_SIZE = 50
FIT_IMAGES = (250, 2000)
# The side of the images, the batch size, and the number of calls to time.
SETTINGS = ((224, 1, 30), (224, 8, 6), (64, 1, 60), (64, 32, 10))


def stream(n_images: int) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """Yield batches of random images, none of which is kept."""
    for _ in range(n_images // FIT_BATCH_SIZE):
        x = torch.randn(FIT_BATCH_SIZE, 3, FIT_SIZE, FIT_SIZE)
        yield x, torch.randint(CLASSES, (FIT_BATCH_SIZE,))


class ForwardClock:
    """The processor time of a model's last forward pass, without its convolutions' pre-hooks."""

    def __init__(self, model: torch.nn.Module) -> None:
        self.seconds = 0.0
        model.register_forward_pre_hook(self._start)
        model.register_forward_hook(self._stop)
        for layer in model.modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.register_forward_pre_hook(self._stop)
                layer.forward = self._resuming(layer.forward)

    def _start(self, *_: object) -> None:
        self.seconds = 0.0
        self._started = time.process_time()

    def _stop(self, *_: object) -> None:
        self.seconds += time.process_time() - self._started

    def _resuming(self, forward: object) -> object:
        def resume(x: torch.Tensor) -> torch.Tensor:
            self._started = time.process_time()
            return forward(x)

        return resume


def time_predict(calibrated: Calibrated, clock: ForwardClock, x: torch.Tensor, calls: int) -> list:
    """Return the median milliseconds of the forward pass and of the rest, and their ratio."""
    forward_seconds = []
    added_seconds = []
    for _ in range(calls):
        start = time.process_time()
        calibrated.predict(x, level=0.9, error_rate=0.05)
        added_seconds.append(time.process_time() - start - clock.seconds)
        forward_seconds.append(clock.seconds)
    forward = statistics.median(forward_seconds)
    added = statistics.median(added_seconds)
    return [f"{1000 * forward:.1f}", f"{1000 * added:.2f}", f"{added / forward:.1%}"]


def main() -> None:
    make_parser(__doc__).parse_args()
    warnings.simplefilter("ignore")  # The labels are random, so no error rate can be promised.
    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = timm.create_model("resnet18", num_classes=CLASSES).eval()
    calibrated = Calibrated(model, "temperature")
    peaks = []
    for n_images in FIT_IMAGES:
        calibrated.fit(stream(n_images), reference=stream(n_images), verbose=False)
        peaks.append([n_images, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024])
    print_table(["Images in each loader", "Peak MB"], peaks)

    clock = ForwardClock(model)
    lines = (
        [size, batch, *time_predict(calibrated, clock, torch.randn(batch, 3, size, size), calls)]
        for size, batch, calls in SETTINGS
    )
    print_table(["Pixels", "Batch", "Forward pass, ms", "Added, ms", "Added"], lines)


if __name__ == "__main__":
    main()
