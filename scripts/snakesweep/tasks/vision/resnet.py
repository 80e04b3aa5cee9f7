"""The two residual networks (He et al., 2016), with the activation after each sum."""

import torch
from torch import Tensor, nn
from torch.nn import functional

BOTTLENECK_EXPANSION = 4  # of a bottleneck's width


def build_resnet20(channel_count: int = 3, width: int = 16) -> nn.Module:
    layers = [*_build_conv_norm(channel_count, width, kernel_size=3), nn.ReLU(inplace=True)]
    for stage in range(3):
        for block in range(3):
            stride = 2 if stage and not block else 1
            in_channels, width = width, width * stride
            first = _build_conv_norm(in_channels, width, kernel_size=3, stride=stride)
            branch = [*first, nn.ReLU(inplace=True), *_build_conv_norm(width, width, kernel_size=3)]
            layers.append(ResidualBlock(branch, in_channels, width, stride))
    return _build_network(layers, nn.Linear(width, 10))


def build_resnet50(class_count: int = 1000, width: int = 64) -> nn.Module:
    """Version 1.5, whose stride is on the 3 x 3 convolution, initialized as by Goyal et al."""
    layers = [
        *_build_conv_norm(3, width, kernel_size=7, stride=2),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
    ]
    in_channels = width
    for stage, block_count in enumerate((3, 4, 6, 3)):
        for block in range(block_count):
            layers.append(
                _build_bottleneck(in_channels, width << stage, 2 if stage and not block else 1)
            )
            in_channels = BOTTLENECK_EXPANSION * width << stage
    classifier = nn.Linear(in_channels, class_count)
    nn.init.normal_(classifier.weight, std=0.01)
    nn.init.zeros_(classifier.bias)
    return _build_network(layers, classifier)


class ResidualBlock(nn.Module):
    """Computes `relu(branch(x) + shortcut(x))`. The attribute names are checkpoint keys."""

    def __init__(
        self, branch: list[nn.Module], in_channels: int, out_channels: int, stride: int
    ) -> None:
        super().__init__()
        self.branch = nn.Sequential(*branch)
        projection = (
            _build_conv_norm(in_channels, out_channels, 1, stride)
            if in_channels != out_channels
            else []
        )
        self.shortcut = nn.Sequential(*projection)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.branch(x) + self.shortcut(x), inplace=True)


def _build_bottleneck(in_channels: int, width: int, stride: int) -> ResidualBlock:
    branch = [
        *_build_conv_norm(in_channels, width, kernel_size=1),
        nn.ReLU(inplace=True),
        *_build_conv_norm(width, width, kernel_size=3, stride=stride),
        nn.ReLU(inplace=True),
        *_build_conv_norm(width, BOTTLENECK_EXPANSION * width, kernel_size=1),
    ]
    nn.init.zeros_(branch[-1].get_parameter("weight"))  # so that the block starts as the identity
    return ResidualBlock(branch, in_channels, BOTTLENECK_EXPANSION * width, stride)


def _build_conv_norm(
    in_channels: int, out_channels: int, kernel_size: int, stride: int = 1
) -> list[nn.Module]:
    convolution = nn.Conv2d(
        in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, bias=False
    )
    nn.init.kaiming_normal_(convolution.weight, mode="fan_out", nonlinearity="relu")
    return [convolution, nn.BatchNorm2d(out_channels)]


def _build_network(layers: list[nn.Module], classifier: nn.Linear) -> nn.Module:
    network = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), classifier)
    network.to(memory_format=torch.channels_last)
    return network
