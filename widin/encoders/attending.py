"""An image tower that also scores attention between its patches and some texts, batch by batch."""

import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn import functional as F

from widin.encoders.image import ImageEncoder


class AttendingEncoder(ImageEncoder):
    """Its output is [B, D + 2 C]: the unit embedding, and then the two scores of `attention_scores`."""

    texts: Tensor

    def __init__(self, base: ImageEncoder, texts: Tensor, sharpness: float) -> None:
        super().__init__()
        self.base, self.sharpness = base, sharpness
        self.register_buffer("texts", texts.clone())
        self.dim, self.input_size = base.dim + 2 * len(texts), base.input_size
        self.squash_over = base.squash_over
        self.eval()

    def forward(self, pixels: Tensor) -> Tensor:
        whole, patches = (F.normalize(part.float(), dim=-1) for part in self.base.with_patches(pixels))
        with torch.autocast(pixels.device.type, enabled=False):
            return torch.cat([whole, *attention_scores(whole, patches, self.texts, self.sharpness)], dim=1)

    def library_preprocess(self, picture: Image) -> Tensor:
        return self.base.library_preprocess(picture)


def attention_scores(
    whole: Tensor, patches: Tensor, texts: Tensor, sharpness: float
) -> tuple[Tensor, Tensor]:
    """[B, D], [B, N, D] and [C, D] -> two [B, C].

    The first is the image against each text as rebuilt from the patches. The second is each text against the image
    as rebuilt from the texts, pooled over its patches by their mean plus their maximum.
    """
    affinity = sharpness * patches @ texts.T
    rebuilt_texts = (affinity.softmax(1) * (patches @ whole[..., None])).sum(1)
    rebuilt_patches = affinity.softmax(2) @ texts
    return rebuilt_texts, (rebuilt_patches.mean(1) + rebuilt_patches.amax(1)) @ texts.T
