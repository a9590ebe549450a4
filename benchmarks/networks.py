"""The two networks of the step benchmark, for 32×32 images."""

from torch import nn
from torchvision.models import resnet18


def small_convnet() -> nn.Module:
    widths, strides, layers = (3, 32, 64, 64, 128, 128), (2, 2, 1, 2, 1), []
    for inputs, outputs, stride in zip(widths, widths[1:], strides, strict=False):
        convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        layers.append(nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)))
    return nn.Sequential(*layers, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), nn.Linear(128, 10))


def cifar_resnet18() -> nn.Module:
    network = resnet18(num_classes=10)
    network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, 1, 1, bias=False), nn.Identity()
    return network
