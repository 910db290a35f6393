"""What every image tower offers."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from PIL import Image
from torch import Tensor, nn

from widin.core.errors import InputError
from widin.data import within_aspect


class ImageEncoder(nn.Module):
    family: ClassVar[str]
    architecture: dict[str, Any]
    """JSON from which the family builds this architecture again."""
    dim: int
    input_size: int
    """Height of the pixels that `preprocess` gives."""
    squash_over: float | None = None
    """A picture whose sides differ by more than this ratio is squashed into a square, ahead of its library's steps."""

    def forward(self, pixels: Tensor) -> Tensor:
        """[B, 3, H, W] -> [B, dim], not normalised."""
        raise NotImplementedError

    def with_patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """As `forward`, and the patches [B, N, dim] in the same space. For a tower that `has_patches`."""
        raise NotImplementedError

    def on(self, device: torch.device) -> Self:
        """As `to`, which takes milliseconds even where no weight has to move."""
        return self if next(self.parameters()).device == device else self.to(device)

    def preprocess(self, picture: Image.Image) -> Tensor:
        """An RGB picture -> [3, H, W]."""
        # Libraries scale the short side up before they crop, which for a thin strip takes gigabytes.
        picture = within_aspect(picture)
        if self.squash_over and max(picture.size) > self.squash_over * min(picture.size):
            side = min(max(picture.size), 2 * self.input_size)
            picture = picture.resize((side, side), Image.Resampling.BICUBIC)
        return self.library_preprocess(picture)

    def library_preprocess(self, picture: Image.Image) -> Tensor:
        raise NotImplementedError

    def read_at_first_token(self) -> list[nn.Module]:
        """Parts of the last block that add to each token apart, in a tower that pools at its first token."""
        return []

    @contextmanager
    def skipping_unread_tokens(self) -> Iterator[None]:
        """Those parts compute one token. The residual sum broadcasts it to the others, which nothing reads."""
        with ExitStack() as hooks:
            for part in self.read_at_first_token():
                hooks.enter_context(part.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :1]))
            yield

    def write_files(self, folder: Path) -> None:
        """Write whatever rebuilding needs beside the architecture and the weights."""

    def ready(self, squash_over: float | None) -> Self:
        """Switch to fp32 and eval mode, and learn the sizes from one blank picture, unless they are known."""
        self.float().eval()
        for weight in self.parameters():
            # Mapped from a file, a weight lies at any address, and the last bits of a product depend on that.
            if weight.data_ptr() % 64:
                weight.data = weight.data.clone()
        self.squash_over = squash_over
        if hasattr(self, "dim"):
            return self
        pixels = self.library_preprocess(Image.new("RGB", (64, 64)))
        self.input_size = pixels.shape[1]
        try:
            with torch.no_grad():
                self.dim = self(pixels[None]).shape[1]
        except (RuntimeError, ValueError, AssertionError) as error:
            raise InputError(
                f"The image tower cannot take {self.input_size} px pictures: {error}", "encoders.image_size"
            ) from error
        return self


@contextmanager
def seeded_weights() -> Iterator[None]:
    """Modules built inside get the same weights every time, and the caller's random state is untouched."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        yield
