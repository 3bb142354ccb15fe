"""The baseline of benchmarks/features.py: a ResNet's four stages in plain PyTorch."""

import time

import numpy as np
import torch
from PIL import Image
from torch import nn


def unit(before: int, width: int, size: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(before, width, size, stride, size // 2, bias=False), nn.BatchNorm2d(width)]


class Block(nn.Module):
    def __init__(self, before: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        inner, relu = width // 4, nn.ReLU(inplace=True)
        layers = [*unit(before, width, 3, stride), relu, *unit(width, width, 3)]
        if bottleneck:
            layers = [*unit(before, inner, 1), relu, *unit(inner, inner, 3, stride), relu]
            layers += unit(inner, width, 1)
        self.body = nn.Sequential(*layers)
        is_same = stride == 1 and before == width
        self.shortcut = nn.Sequential(*[] if is_same else unit(before, width, 1, stride))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.body(x).add_(self.shortcut(x)).relu_()


def cpu_seconds(
    shape: tuple[tuple[int, ...], tuple[int, ...], bool], paths: list[str], size: int, batch: int
) -> float:
    """Decoding and the four stages' means, on one thread, with channels last."""
    torch.set_num_threads(1)
    depths, widths, bottleneck = shape
    stem = [*unit(3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    stages, before = nn.ModuleList(), 64
    for stage, (depth, width) in enumerate(zip(depths, widths, strict=True)):
        first = Block(before, width, 2 if stage else 1, bottleneck)
        rest = [Block(width, width, 1, bottleneck) for _ in range(depth - 1)]
        stages.append(nn.Sequential(*[] if stage else stem, first, *rest))
        before = width
    stages = stages.to(memory_format=torch.channels_last).eval()

    @torch.inference_mode()
    def extract(files: list[str]) -> list[torch.Tensor]:
        images = [Image.open(f).resize((size, size), Image.Resampling.BILINEAR) for f in files]
        x = (torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255 - 0.45) / 0.225
        return [(x := stage(x)).mean(dim=(2, 3)) for stage in stages]

    extract(paths[:batch])
    began = time.process_time()
    for start in range(0, len(paths), batch):
        extract(paths[start : start + batch])
    return (time.process_time() - began) / len(paths)
