"""What a report on images adds: thumbnails, and results under growing noise and blur."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from calmix._saved.image_model import ImageModel
from calmix._saved.predictor import Run
from calmix._training.fit import Fit
from calmix._training.images.rows import ImageRows
from calmix.mixing import ManifoldMixup
from calmix.report._context import Gallery
from calmix.report._measures import Json, figure, measure_briefly

_STRESS_PIXELS = 2**19  # of the test images that are scored at each level


def _noisy(pixels: Tensor, level: float, generator: torch.Generator) -> Tensor:
    noise = torch.randn(pixels.shape, generator=generator).to(pixels.device)
    return (pixels + noise * (255 * level)).clamp(0, 255)


def _blurred(pixels: Tensor, level: float, generator: torch.Generator) -> Tensor:
    sigma = level * max(pixels.shape[2:])
    reach = int(3 * sigma) + 1
    bell = torch.softmax(-(torch.arange(-reach, reach + 1.0, device=pixels.device) ** 2) / (2 * sigma**2), dim=0)
    padded = functional.pad(pixels, (reach,) * 4, mode="replicate")
    across = functional.conv2d(padded, bell.expand(3, 1, 1, -1), groups=3)
    return functional.conv2d(across, bell[:, None].expand(3, 1, -1, 1), groups=3)


# A level is a standard deviation: as a share of the range from black to white, or of the image's longer side.
_CORRUPTIONS = {"noise": (_noisy, (0.02, 0.05, 0.1, 0.2)), "blur": (_blurred, (0.015, 0.03, 0.05, 0.08))}


def stress(model: ImageModel, rows: ImageRows, seed: int) -> Json:
    images, generator = rows.test.x, torch.Generator().manual_seed(seed)
    count = max(100, min(1000, _STRESS_PIXELS // (images.size[0] * images.size[1])))
    sample = np.random.default_rng(seed).permutation(len(images))[:count]
    clean = list(model._batches(images[sample]))

    def scored(batches: Iterator[Tensor], level: float) -> Json:
        predictions = model._predicted(batches)
        flagged = {"outliers": float(np.mean(np.asarray(predictions.outlier)))}
        return {"level": level} | measure_briefly(replace(predictions, label=rows.test.y[sample]).rows()) | flagged

    untouched = scored(iter(clean), 0)
    results = {
        name: [untouched, *(scored((change(batch, level, generator) for batch in clean), level) for level in levels)]
        for name, (change, levels) in _CORRUPTIONS.items()
    }
    return {"rows": len(sample)} | results


def galleries(run: Run, rows: ImageRows, best: Fit) -> dict[str, Gallery]:
    found, wrong = {}, run.report.to_dict()["review"]["confidently_wrong"]
    if wrong:
        order = np.arange(len(rows.test.y)) if run.predictions.row is None else run.predictions.row
        images = rows.test.x[np.searchsorted(order, [entry["row"] for entry in wrong])].read()
        found["mistakes"] = Gallery(list(images), [_mistake(entry) for entry in wrong])
    # Manifold Mixup mixes activations, of which no image is a fair likeness.
    if best.sampled_pairs().size and len(best.examples["inputs"]) and not isinstance(best.method, ManifoldMixup):
        images = np.rint(best.examples["inputs"]).astype(np.uint8).transpose(0, 2, 3, 1)
        captions = [
            [f"distance {distance:.2f}", f"weight {weight:.2f}"] for distance, weight in best.examples["pairs"].T
        ]
        found["mixes"] = Gallery(list(images), captions)
    return found


def _mistake(entry: Json) -> list[str]:
    if "mean" in entry:
        return [f"is {figure(entry['label'])}", f"said {figure(entry['mean'])} ± {figure(entry['std'])}"]
    return [f"is {entry['label']}", f"said {entry['prediction']}, {min(entry['confidence'], 0.999):.1%}"]
