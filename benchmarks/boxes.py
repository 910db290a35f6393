"""How well the detector's primary box fits the small test birds of the CUB sample in WIDIN_TEST_DATA."""

from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.ops import box_iou

from benchmarks.support.samples import DATA
from widin.core.errors import InputError
from widin.core.pictures import Pictures
from widin.cropping import CroppingConfig, detect, plan_crops, resolve_detector

GUIDED = CroppingConfig(guide="detector")


def run() -> dict[str, Any]:
    if not (root := DATA / "CUB_200_2011").is_dir():
        raise InputError("Set WIDIN_TEST_DATA to a folder that holds CUB_200_2011.")
    ious = primary_ious(root)
    return {"images": len(ious), "median_iou": ious.quantile(0.5).item(), "mean_iou": ious.mean().item()}


def primary_ious(root: Path, sample: int | None = None, candidates: int | None = None) -> Tensor:
    """Of `sample` birds, each with that many random `candidates` among the classes. None takes all."""
    names, birds = small_test_birds(root)
    random = np.random.default_rng(0)
    images, truth = zip(*(birds[at] for at in random.permutation(len(birds))[:sample]), strict=True)
    classes = torch.tensor(np.stack([random.permutation(len(names))[:candidates] for _ in images]))
    pictures = cast(Pictures, images)  # Nothing is stored, so they need no digests.
    found = detect(resolve_detector(GUIDED.detector), pictures, GUIDED.queries(names), torch.device("cpu"))
    ious: Tensor = box_iou(plan_crops(GUIDED, pictures, found, classes).primary, torch.tensor(truth))
    return ious.diagonal()


def small_test_birds(root: Path) -> tuple[list[str], list[tuple[Image.Image, tuple[float, ...]]]]:
    """The class names, and (image, true box) for each test image whose box is at most 0.2 of it."""

    def table(name: str) -> dict[str, list[str]]:
        return {row[0]: row[1:] for row in map(str.split, (root / name).read_text().splitlines())}

    boxes, in_training = table("bounding_boxes.txt"), table("train_test_split.txt")
    birds: list[tuple[Image.Image, tuple[float, ...]]] = []
    for number, (path,) in table("images.txt").items():
        x, y, width, height = map(float, boxes[number])
        with Image.open(root / "images" / path) as image:
            if in_training[number] == ["0"] and width * height <= 0.2 * image.width * image.height:
                birds.append((image.convert("RGB"), (x, y, x + width, y + height)))
    return [name.split(".")[1].replace("_", " ") for (name,) in table("classes.txt").values()], birds
