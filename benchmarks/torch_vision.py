"""The baseline of benchmarks/vision.py: the CNN of Sort-of-CLEVR in a plain PyTorch loop."""

import time

import numpy as np
import torch
from torch import nn
from torch.nn import functional


def cpu_seconds(
    widths: tuple[int, ...], task: tuple[np.ndarray, ...], per_image: bool, size: int, steps: int
) -> float:
    """On one thread, with channels last, which is its faster layout.

    A step takes `size` images with all of their questions if `per_image`, and otherwise `size`
    questions, each with its image, as the published loops do.
    """
    torch.set_num_threads(1)
    images, questions, answers = (torch.tensor(array) for array in task)
    layers = []
    for before, width in zip((3, *widths), widths, strict=False):
        layers += [nn.Conv2d(before, width, 3, 2, padding=1), nn.ReLU(), nn.BatchNorm2d(width)]
    trunk = nn.Sequential(*layers, nn.Flatten()).to(memory_format=torch.channels_last)
    of_image, of_question = nn.Linear(25 * widths[-1], 256), nn.Linear(11, 256, bias=False)
    head = nn.Sequential(
        nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Dropout(0.1), nn.Linear(256, 10)
    )
    parameters = nn.ModuleList([trunk, of_image, of_question, head]).parameters()
    adam = torch.optim.AdamW(parameters, lr=1e-3, weight_decay=1e-5)

    def train(count: int) -> float:
        began = time.process_time()
        for _ in range(count):
            rows = torch.randint(len(images), (size, 1))
            asked = torch.arange(20) if per_image else torch.randint(20, (size, 1))
            features = of_image(trunk(images[rows[:, 0]].permute(0, 3, 1, 2) / 255))
            logits = head(features[:, None] + of_question(questions[rows, asked].float()))
            loss = functional.cross_entropy(
                logits.flatten(0, 1), answers[rows, asked].flatten().long()
            )
            adam.zero_grad()
            loss.backward()
            adam.step()
        return (time.process_time() - began) / count

    train(2)
    return train(steps)
