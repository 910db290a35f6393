"""From detections to crops, and from the crops' logits to one prediction. No label enters here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from threading import Lock
from typing import Any, Self

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from widin.core.hashing import digest_of
from widin.core.pictures import Pictures
from widin.cropping import geometry
from widin.recipe.cropping import CroppingConfig

# Stands in for the minus infinity of a class that a classifier rules out.
_LOWEST_LOGIT = -1e4


@dataclass(frozen=True)
class CropPlan:
    """Boxes are (left, top, right, bottom) in whole pixels, inside the image and never empty."""

    primary: Tensor
    """[N, 4] the guide's box, before squaring and the margin."""
    boxes: Tensor
    """[N, K, 4] the crops to classify."""
    found: Tensor
    """[N] false where the detector gave no usable box, so that every crop is the whole image."""


def top_classes(whole_logits: Tensor, config: CroppingConfig) -> Tensor:
    """[N, C] -> [N, min(top_k, C)] the candidate classes, best first."""
    return whole_logits.argsort(dim=1, descending=True, stable=True)[:, : config.top_k]


def plan_crops(
    config: CroppingConfig,
    pictures: Pictures,
    detections: Mapping[str, Tensor] | None,
    candidates: Tensor | None,
) -> CropPlan:
    """The detector guide needs `detections` from `detect`, and `candidates` [N, k] from `top_classes`."""
    sizes = _sizes(pictures, detections).double()
    whole = geometry.whole(sizes)
    found = torch.ones(len(pictures), dtype=torch.bool)
    margin = 0.0
    if config.guide == "detector":
        if detections is None or candidates is None or len(candidates) != len(pictures):
            raise ValueError("the detector guide needs detections and candidate classes for every picture")
        shares, found = _primary(config, detections, candidates.cpu())
        primary = torch.where(found[:, None], shares * sizes.repeat(1, 2), whole)
        base = geometry.squared(primary, sizes, config.shift) if config.square else primary
        margin = config.margin
    else:
        primary = base = geometry.centred(sizes, config.center_ratio) if config.guide == "center" else whole

    margins = torch.tensor([margin], dtype=torch.float64)
    if config.augment == "multi_margin":
        margins = torch.linspace(*config.margins, config.crops, dtype=torch.float64)
    boxes = geometry.with_margin(base[:, None], sizes[:, None], margins[:, None])
    if config.augment == "random":
        boxes = _random_crops(config, pictures, boxes)
    boxes = torch.where(found[:, None, None], boxes, whole[:, None])
    return CropPlan(geometry.snapped(primary, sizes), geometry.snapped(boxes, sizes[:, None]), found)


def _sizes(pictures: Pictures, detections: Mapping[str, Tensor] | None) -> Tensor:
    if detections is None:
        return torch.tensor([pictures[i].size for i in range(len(pictures))]).reshape(-1, 2)
    if len(detections["sizes"]) != len(pictures):
        raise ValueError(f"{len(detections['sizes'])} detections were given for {len(pictures)} pictures")
    return detections["sizes"]


def _primary(
    config: CroppingConfig, detections: Mapping[str, Tensor], candidates: Tensor
) -> tuple[Tensor, Tensor]:
    """Boxes [N, 4] as shares of the image, and whether each is usable [N]."""
    rows = torch.arange(len(candidates))
    boxes = detections["boxes"][rows[:, None], candidates].double()
    scores = detections["scores"][rows[:, None], candidates]
    usable = (scores >= config.min_score) & (geometry.area(boxes) > 0)
    if config.primary == "best":
        return boxes[rows, scores.where(usable, -1).argmax(1)], usable.any(1)
    start = boxes[..., :2].where(usable[..., None], 1).amin(1)
    end = boxes[..., 2:].where(usable[..., None], 0).amax(1)
    return torch.cat([start, end], dim=1), usable.any(1)


def _random_crops(config: CroppingConfig, pictures: Pictures, boxes: Tensor) -> Tensor:
    """[N, 1, 4] -> [N, K, 4]. Each picture seeds its own crops, so they are the same in any batch."""
    draws = torch.empty(len(pictures), config.crops, 3, dtype=torch.float64)
    for position in range(len(pictures)):
        entropy = digest_of(config.seed, pictures.take([position]).fingerprint)
        draws[position] = torch.from_numpy(np.random.default_rng(int(entropy, 16)).random((config.crops, 3)))
    least, most = config.random_side
    return geometry.inside(boxes, least + (most - least) * draws[..., :1], draws[..., 1:])


def refine(whole_logits: Tensor, crop_logits: Tensor, config: CroppingConfig) -> Tensor:
    """[N, C] and [N, K, C] -> [N, C] finite logits.

    Under the detector guide only the candidates can win. The other classes follow in the whole image's
    order and at its spacing, so that top-10 accuracy and cross-entropy keep a meaning.
    """
    crops = crop_logits.float().clamp(min=_LOWEST_LOGIT)
    pooled = crops.mean(1) if config.pool == "mean" else crops.amax(1)
    if config.guide != "detector":
        return pooled
    whole = whole_logits.float().clamp(min=_LOWEST_LOGIT)
    candidates = top_classes(whole_logits, config)
    refined = pooled.gather(1, candidates)
    last = refined.amin(1, keepdim=True)
    ceiling = last - 1e-5 * (1 + last.abs())  # strictly lower, even after a tie at the k-th place
    return (whole - whole.gather(1, candidates[:, -1:]) + ceiling).scatter(1, candidates, refined)


class _RecentPictures:
    """Decodes a picture once for all the threads that crop it, and different pictures in parallel."""

    def __init__(self, pictures: Pictures) -> None:
        self._pictures = pictures
        self._locks = [Lock() for _ in range(64)]
        self._decoded = lru_cache(maxsize=8)(self._decode)

    def _decode(self, position: int) -> Image:
        (image := self._pictures[position]).load()
        return image

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._pictures,)

    def __getitem__(self, position: int) -> Image:
        with self._locks[position % len(self._locks)]:
            return self._decoded(position)


class Cropped:
    """The crops `boxes` [N, K, 4] of N pictures. Crop k of picture n is at position n * K + k."""

    def __init__(self, pictures: Pictures, boxes: Tensor) -> None:
        if boxes.ndim != 3 or (boxes.shape[0], boxes.shape[2]) != (len(pictures), 4):
            raise ValueError(f"expected boxes of shape [{len(pictures)}, K, 4], not {list(boxes.shape)}")
        self._pictures = pictures
        self._recent = _RecentPictures(pictures)
        self._owners = np.arange(len(pictures)).repeat(boxes.shape[1])
        self._boxes = boxes.reshape(-1, 4).long().cpu().numpy().copy()

    @property
    def fingerprint(self) -> str:
        return digest_of("cropped", self._pictures.fingerprint, self._owners.tolist(), self._boxes.tolist())

    @property
    def digests(self) -> list[str]:
        whole, pairs = self._pictures.digests, zip(self._owners.tolist(), self._boxes.tolist(), strict=True)
        return [digest_of("cropped", whole[owner], box) for owner, box in pairs]

    def __len__(self) -> int:
        return len(self._boxes)

    def __getitem__(self, position: int) -> Image:
        return self._recent[int(self._owners[position])].crop(tuple(self._boxes[position].tolist()))

    def take(self, positions: Sequence[int]) -> Self:
        chosen = np.asarray(positions, dtype=np.int64)
        kept: dict[int, int] = {}
        owners = [kept.setdefault(owner, len(kept)) for owner in self._owners[chosen].tolist()]
        # A selection may hold any number of crops of each picture, which [N, K, 4] cannot express.
        part = type(self)(self._pictures.take(list(kept)), torch.empty(len(kept), 0, 4))
        part._owners, part._boxes = np.asarray(owners, dtype=np.int64), self._boxes[chosen]
        return part
