"""Arithmetic on boxes.

A box is (left, top, right, bottom) in pixels and a size is (width, height), each in the last dimension.
The other dimensions broadcast.
"""

import torch
from torch import Tensor


def _box(start: Tensor, end: Tensor) -> Tensor:
    return torch.cat([start, end], dim=-1)


def _extent(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def area(boxes: Tensor) -> Tensor:
    return _extent(boxes).clamp(min=0).prod(-1)


def whole(sizes: Tensor) -> Tensor:
    return _box(torch.zeros_like(sizes), sizes)


def centred(sizes: Tensor, ratio: float) -> Tensor:
    return _box(sizes * (1 - ratio) / 2, sizes * (1 + ratio) / 2)


def squared(boxes: Tensor, sizes: Tensor, shift: bool) -> Tensor:
    """The square on each box's longer side, about the same centre. What overhangs the image is clipped.

    With `shift`, it first moves inside the image as far as there is room.
    """
    centre = (boxes[..., :2] + boxes[..., 2:]) / 2
    half = _extent(boxes).amax(-1, keepdim=True) / 2
    if shift:
        centre = centre.minimum(sizes - half).maximum(half)
    return _box((centre - half).clamp(min=0), (centre + half).minimum(sizes))


def with_margin(boxes: Tensor, sizes: Tensor, margin: float | Tensor) -> Tensor:
    """Moves each edge that share of the way to the image's edge."""
    return boxes + margin * (whole(sizes) - boxes)


def inside(boxes: Tensor, side: Tensor, place: Tensor) -> Tensor:
    """The part of each box with `side` [..., 1] of its sides, `place` [..., 2] of the way across and down."""
    start = boxes[..., :2] + place * (1 - side) * _extent(boxes)
    return _box(start, start + side * _extent(boxes))


def snapped(boxes: Tensor, sizes: Tensor) -> Tensor:
    """Whole pixels, inside the image, at least one wide and high."""
    start = boxes[..., :2].round().clamp(min=0).minimum(sizes - 1)
    return _box(start, boxes[..., 2:].round().minimum(sizes).maximum(start + 1)).long()
