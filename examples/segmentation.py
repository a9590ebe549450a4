"""Mix, calibrate and measure a segmentation model, whose masks have pixels to ignore."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy, interpolate, max_pool2d
from torch.utils.data import DataLoader, TensorDataset

from calmix.metrics import Accumulator
from calmix.mixing import MixingScheduler, SKMixup
from calmix.nn import Calibrated, collect

EPOCHS = 30
IGNORED = 255  # the label of the pixels on a disc's edge
RADIUS = 4


def make_loader(count):
    """Make noisy images of a disc, and masks: 0 for the background, 1 if bright and 2 if dark."""
    pixels = torch.cartesian_prod(torch.arange(16.0), torch.arange(16.0)).view(16, 16, 2)
    centers = 4 + 8 * torch.rand(count, 1, 1, 2)
    distance = (pixels - centers).norm(dim=-1)  # (count, 16, 16)
    disc_classes = torch.randint(1, 3, (count, 1, 1))
    masks = torch.where(distance < RADIUS, disc_classes, 0)  # (count, 16, 16)
    brightness = torch.tensor([0.0, 1.0, -1.0])
    images = brightness[masks] + torch.randn(count, 16, 16)
    masks = masks.masked_fill((distance - RADIUS).abs() < 0.3, IGNORED)
    return DataLoader(TensorDataset(images[:, None], masks), batch_size=20)


class UNet(nn.Module):
    """A U-Net of two levels.

    Similarity Kernel Mixup (`SKMixup`) measures distance at the input of the last convolution.
    """

    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(1, 8, 3, padding=1)
        self.middle = nn.Conv2d(8, 8, 3, padding=1)
        self.head = nn.Conv2d(16, 3, 1)

    def forward(self, images):
        """Return the logits of each pixel."""
        fine = self.down(images).relu()  # (B, 8, 16, 16)
        coarse = self.middle(max_pool2d(fine, 2)).relu()  # (B, 8, 8, 8)
        both = torch.cat([fine, interpolate(coarse, scale_factor=2)], dim=1)
        return self.head(both)  # (B, 3, 16, 16)


torch.manual_seed(0)
model = UNet()
optimizer = torch.optim.AdamW(model.parameters(), lr=0.02)
method = SKMixup()
scheduler = MixingScheduler(method, epochs=EPOCHS)
train_loader = make_loader(40)
validation_loader = make_loader(60)

for _ in range(EPOCHS):
    for images, masks in train_loader:  # (B, 1, 16, 16) and (B, 16, 16)
        loss = method.loss(model, images, masks, ignore_index=IGNORED)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

    # `collect` gives a row for each pixel that is not ignored: (pixels, 3) and (pixels,).
    logits, labels = collect(model, validation_loader, ignore_index=IGNORED, verbose=False)
    scheduler.step(cross_entropy(logits, labels))

calibrated = Calibrated(model, "temperature").fit(validation_loader, ignore_index=IGNORED).eval()

# An Accumulator measures any number of pixels in constant memory.
accumulator = Accumulator(ignore_index=IGNORED)
with torch.no_grad():
    for images, masks in make_loader(200):
        accumulator.update(masks, logits=calibrated(images))
metrics = accumulator.compute()
print(metrics)
