"""A denoiser with the shape of a latent diffusion model's: its skip connections stay live while
tensors of every resolution come and go between them."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional

LATENT_CHANNELS = 4
_WIDTHS = (320, 640, 1280)
_HEAD = 64


class _Block(nn.Module):  # type: ignore[misc]
    """Two convolutions, and below the full resolution also self-attention."""

    def __init__(self, taken: int, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.GroupNorm(32, taken),
            nn.SiLU(),
            nn.Conv2d(taken, width, 3, padding=1),
            nn.GroupNorm(32, width),
            nn.SiLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.shortcut = nn.Conv2d(taken, width, 1)
        self.attention = None
        if width > _WIDTHS[0]:
            self.attention = nn.TransformerEncoderLayer(
                width, width // _HEAD, 4 * width, batch_first=True, norm_first=True
            )

    def forward(self, image: Any) -> Any:
        image = self.shortcut(image) + self.convolutions(image)
        if self.attention is None:
            return image
        return self.attention(image.flatten(2).mT).mT.reshape(image.shape)


class UNet(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.first = nn.Conv2d(LATENT_CHANNELS, _WIDTHS[0], 3, padding=1)
        above = (_WIDTHS[0], *_WIDTHS[:-1])
        below = (*_WIDTHS[1:], _WIDTHS[-1])
        self.down = nn.ModuleList(map(_Block, above, _WIDTHS))
        self.middle = _Block(_WIDTHS[-1], _WIDTHS[-1])
        self.up = nn.ModuleList(
            _Block(lower + width, width) for lower, width in zip(below, _WIDTHS, strict=True)
        )
        self.last = nn.Conv2d(_WIDTHS[0], LATENT_CHANNELS, 3, padding=1)

    def forward(self, latents: Any) -> Any:
        image = self.first(latents)
        skips = []
        for block in self.down:
            skips.append(block(image))
            image = functional.avg_pool2d(skips[-1], 2)
        image = self.middle(image)
        for block in reversed(self.up):
            image = block(
                torch.cat([functional.interpolate(image, scale_factor=2), skips.pop()], 1)
            )
        return self.last(image)
