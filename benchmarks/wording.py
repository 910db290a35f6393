"""One projector step through the exact wording path, against the library's 77 positions.

The text tower has ViT-L/14's size and random weights, which cost the same as trained ones.
"""

import copy
import time
from collections.abc import Callable
from importlib.util import find_spec
from statistics import median
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from widin.encoders import hf_text, open_clip_towers
from widin.encoders.text import TextEncoder, TextTower

WIDTH, HEADS, LAYERS, BATCH, CLASSES = 768, 12, 12, 64, 200
SLOT = ("The image of an ", "")
ROUNDS, FAST_STEPS_A_ROUND = 2, 8


def run() -> dict[str, Any]:
    torch.manual_seed(0)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    library = "open_clip" if find_spec("open_clip") else "transformers"
    tower = _open_clip_tower(device) if library == "open_clip" else _transformers_tower(device)
    projector = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH)).to(device)
    images, anchors = (F.normalize(torch.randn(rows, WIDTH, device=device)) for rows in (BATCH, CLASSES))
    exact, stock = (
        _Step(TextEncoder(tower, stock=stock), copy.deepcopy(projector), images, anchors)
        for stock in (False, True)
    )

    # The first step of each is its warm-up, and starts from the same weights.
    (worded, gradient), (stock_worded, stock_gradient) = exact(), stock()
    exact_times, stock_times = [], []
    for _ in range(ROUNDS):
        stock_times.append(_seconds(stock, device))
        exact_times += [_seconds(exact, device) for _ in range(FAST_STEPS_A_ROUND)]
    seconds, peak = median(exact_times), _matmul_peak(device)
    return {
        "ratio": median(stock_times) / seconds,
        "seconds": seconds,
        "baseline_seconds": median(stock_times),
        "baseline": f"{library}, 77 positions",
        "output_error": _relative_error(worded, stock_worded),
        "gradient_error": _relative_error(gradient, stock_gradient),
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


def _open_clip_tower(device: torch.device) -> TextTower:
    from open_clip.tokenizer import SimpleTokenizer
    from open_clip.transformer import QuickGELU, TextTransformer

    text = TextTransformer(width=WIDTH, heads=HEADS, layers=LAYERS, output_dim=WIDTH, act_layer=QuickGELU)
    return open_clip_towers.text_tower(text.eval().requires_grad_(False).to(device), SimpleTokenizer())


def _transformers_tower(device: torch.device) -> TextTower:
    from transformers import CLIPTextConfig, CLIPTextModelWithProjection

    sizes = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "projection_dim": WIDTH}
    config = CLIPTextConfig.from_dict({**sizes, "num_attention_heads": HEADS, "num_hidden_layers": LAYERS})
    model: Any = CLIPTextModelWithProjection(config)
    model.eval().requires_grad_(False).to(device)

    def tokenize(words: str) -> list[int]:
        # One token a word, as CLIP's vocabulary gives for this prompt, with nothing to download.
        return [49406, *(sum(word.encode()) for word in words.split()), 49407]

    return hf_text.clip_tower(model.text_model, model.text_projection, tokenize, pad_id=0)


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
    if device.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _relative_error(ours: Tensor | list[Tensor], theirs: Tensor | list[Tensor]) -> float:
    """The largest difference, as a share of the largest value."""
    a, b = (torch.cat([part.flatten() for part in parts]) for parts in (ours, theirs))
    return float((a - b).abs().max() / b.abs().max())
