"""One projector step through the exact wording path, against open_clip's own forward.

The careful baseline cuts the prompt to its length. The padded one runs all 77 positions, as open_clip does.
The text tower has ViT-L/14's size and random weights, which cost the same as trained ones.
"""

import copy
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from widin.core.devices import pick_device
from widin.encoders import open_clip_towers
from widin.encoders.text import TextEncoder, TextTower

WIDTH, HEADS, LAYERS, BATCH, CLASSES = 768, 12, 12, 64, 200
SLOT = ("The image of an ", "")
PROMPT_POSITIONS = 7
"""Four tokens and the word, between the start and end tokens."""
ROUNDS = 7


def run() -> dict[str, Any]:
    torch.manual_seed(0)
    device = pick_device()
    whole, cut = _towers(device)
    projector = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)).to(device)
    images, anchors = (F.normalize(torch.randn(rows, WIDTH, device=device)) for rows in (BATCH, CLASSES))
    exact, careful, padded = (
        _Step(TextEncoder(tower, stock=stock), copy.deepcopy(projector), images, anchors)
        for tower, stock in ((whole, False), (cut, True), (whole, True))
    )

    # The first step of each is its warm-up, and starts from the same weights.
    (worded, gradient), others = exact(), (careful(), padded())
    rounds = [(_seconds(exact, device), _seconds(careful, device)) for _ in range(ROUNDS)]
    seconds, careful_seconds = map(median, zip(*rounds, strict=True))
    padded_seconds, peak = _seconds(padded, device), _matmul_peak(device)
    return {
        "ratio": careful_seconds / seconds,
        "padded_ratio": padded_seconds / seconds,
        "seconds": seconds,
        "careful_seconds": careful_seconds,
        "padded_seconds": padded_seconds,
        "output_error": max(_relative_error(worded, other) for other, _ in others),
        "gradient_error": max(_relative_error(gradient, other) for _, other in others),
        "matmul_peak_gflops": peak / 1e9,
        "share_of_matmul_peak": _needed_flops() / seconds / peak,
        "device": str(device),
        "threads": torch.get_num_threads(),
    }


class _Step:
    """Forward, both alignment losses, backward and SGD. Returns t_x and the projector's gradient."""

    def __init__(self, text: TextEncoder, projector: nn.Module, images: Tensor, anchors: Tensor) -> None:
        self.wording, self.projector = text.wording([SLOT]), projector
        self.images, self.anchors = images, anchors
        self.optimizer = torch.optim.SGD(projector.parameters(), lr=0.002)

    def __call__(self) -> tuple[Tensor, list[Tensor]]:
        self.optimizer.zero_grad()
        worded = F.normalize(self.wording(self.projector(self.images))[0])
        labels = torch.arange(BATCH, device=worded.device)
        to_images, to_anchors = (worded @ others.T / 0.07 for others in (self.images, self.anchors))
        (F.cross_entropy(to_images, labels) + F.cross_entropy(to_anchors, labels)).backward()
        self.optimizer.step()
        return worded.detach(), [p.grad for p in self.projector.parameters() if p.grad is not None]


def _towers(device: torch.device) -> list[TextTower]:
    """The same weights with 77 positions, and with only those that the prompt fills."""
    from open_clip.tokenizer import SimpleTokenizer
    from open_clip.transformer import QuickGELU, TextTransformer

    sizes = {"width": WIDTH, "heads": HEADS, "layers": LAYERS, "output_dim": WIDTH, "act_layer": QuickGELU}
    whole, cut = (TextTransformer(context_length=length, **sizes) for length in (77, PROMPT_POSITIONS))
    cut.load_state_dict(
        whole.state_dict() | {"positional_embedding": whole.positional_embedding[:PROMPT_POSITIONS]}
    )
    frozen = (text.eval().requires_grad_(False).to(device) for text in (whole, cut))
    return [open_clip_towers.text_tower(text, SimpleTokenizer()) for text in frozen]


def _needed_flops() -> float:
    """The matrix products of an exact step: the word and the end token, forward and back."""
    # In units of W^2 weights a position: 12 a layer. The end token's first q, k and v are constant (3),
    # and in the last layer the word needs only its key and value (10). The text projection is 1.
    frozen = 2 * 12 * LAYERS - 3 - 10 + 1
    projector = 2 + 2 + 1
    return 2.0 * BATCH * WIDTH**2 * (2 * frozen + projector)


def _matmul_peak(device: torch.device) -> float:
    """Flops a second of the best of a few large fp32 products."""
    side = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device)
    return 2.0 * side**3 / min(_seconds(lambda: matrix @ matrix, device) for _ in range(5))


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def _relative_error(ours: Tensor | list[Tensor], theirs: Tensor | list[Tensor]) -> float:
    """The largest difference, as a share of the largest value."""
    a, b = (torch.cat([part.flatten() for part in parts]) for parts in (ours, theirs))
    return float((a - b).abs().max() / b.abs().max())
