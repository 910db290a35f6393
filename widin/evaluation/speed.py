"""How large an image tower is, and how fast it runs where a sweep's work runs."""

import time

import torch

from widin.core.pictures import Pictures
from widin.core.stage import Context, Stage, Tensors
from widin.encoders import embed_pictures
from widin.model.towers import ImageTower

CPU_SAMPLE, SAMPLE = 8, 128


def _speed(context: Context, tower: ImageTower, pictures: Pictures, hardware: str) -> Tensors:
    """`hardware` is there to enter the stage id."""
    encoder = tower.load()
    sample = pictures.take(range(min(len(pictures), CPU_SAMPLE if context.device.type == "cpu" else SAMPLE)))
    seconds = []
    for part in (sample.take([0]), sample):  # The first call warms up.
        began = time.perf_counter()
        embed_pictures(encoder, part, context.device, tower.precision)
        seconds.append(time.perf_counter() - began)
    size = sum(tensor.nbytes for tensor in encoder.state_dict().values())
    return {"images_a_second": torch.tensor(len(sample) / seconds[-1]), "bytes": torch.tensor(size)}


SPEED = Stage("speed", 1, _speed, heavy=True)
