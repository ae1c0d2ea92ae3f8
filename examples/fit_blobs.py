"""Paints a photograph with 3,000 Gaussian blobs, by gradient descent through a kernel. Needs PyTorch."""

from pathlib import Path
from typing import Any

import numpy as np
import skimage
import torch
from matplotlib.figure import Figure

import fetchadd as fa
import fetchadd.torch

REACH = 5  # pixels


@fa.kernel
def paint(image: Any, centres: Any, shapes: Any, colours: Any) -> None:
    blob = fa.global_id()
    for offset in np.ndindex(2 * REACH + 1, 2 * REACH + 1):
        pixel = centres[blob].astype(int) + offset - REACH
        if ((pixel >= 0) & (pixel < image.shape[:2])).all():
            d = shapes[blob] @ (pixel - centres[blob])
            fa.atomic.add(image, tuple(pixel), np.exp(-d @ d) * colours[blob])


def fit(photograph: torch.Tensor, count: int = 3000, steps: int = 150) -> list[torch.Tensor]:
    """The painting at each step."""
    torch.manual_seed(0)
    centres = (torch.rand(count, 2) * len(photograph)).requires_grad_()
    shapes, colours = (
        (torch.eye(2) / 3).repeat(count, 1, 1).requires_grad_(),
        torch.full((count, 3), 0.1).requires_grad_(),
    )
    optimiser, paintings = torch.optim.Adam([{"params": centres, "lr": 0.1}, {"params": [shapes, colours]}], 0.01), []
    for _ in range(steps):
        painting = fetchadd.torch.launch(paint, count, torch.zeros_like(photograph), centres, shapes, colours)
        optimiser.zero_grad()
        (painting - photograph).square().sum().backward()
        optimiser.step()
        paintings.append(painting.detach())
    return paintings


if __name__ == "__main__":
    photograph = torch.tensor(skimage.transform.resize(skimage.data.astronaut(), (128, 128))).float()
    paintings = fit(photograph)
    figure = Figure(figsize=(12, 3.3), layout="tight")
    panels = {"start": paintings[0], "step 15": paintings[15], "end": paintings[-1], "photograph (NASA)": photograph}
    for axes, (title, image) in zip(figure.subplots(1, 4), panels.items(), strict=True):
        axes.imshow(image.clamp(0, 1))
        axes.set(title=title, xticks=[], yticks=[])
    Path("output").mkdir(exist_ok=True)
    figure.savefig("output/fit_blobs.png")
    error = float((paintings[-1] - photograph).square().mean().sqrt())
    assert error < 0.05
    print(f"The painting agrees with the photograph to {error:.3f} (root mean square); see output/fit_blobs.png")
