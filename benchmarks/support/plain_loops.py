"""What an engineer who knows PyTorch would write for each stage. Each gives images a second, once warm."""

import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

BATCH, TEMPERATURE = 64, 0.07
POSITIONS, WORD_AT = 7, 5
"""Of "the image of a cat", with its start and end tokens."""


class _Files(Dataset[tuple[Tensor, int]]):
    def __init__(self, files: Sequence[Path], *steps: Any) -> None:
        self.files = files
        self.transform = transforms.Compose(
            [*steps, transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
        )

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, position: int) -> tuple[Tensor, int]:
        return self.transform(Image.open(self.files[position]).convert("RGB")), position


def _loader(files: _Files, batch: int, device: torch.device) -> Iterable[tuple[Tensor, Tensor]]:
    workers = min(16, max(1, torch.get_num_threads() - 1))
    return DataLoader(
        files, batch, True, num_workers=workers, persistent_workers=True, pin_memory=device.type == "cuda"
    )


def _speed(epoch: Callable[[], Tensor], images: int, epochs: int) -> float:
    epoch().item()
    began = time.perf_counter()
    for _ in range(epochs - 1):
        epoch().item()
    return images * (epochs - 1) / (time.perf_counter() - began)


def _training(
    batches: Callable[[], Iterable[Any]], loss_of: Callable[[Any], Tensor], optimizer: torch.optim.Optimizer
) -> Callable[[], Tensor]:
    def epoch() -> Tensor:
        for batch in batches():
            optimizer.zero_grad()
            (loss := loss_of(batch)).backward()
            optimizer.step()
        return loss

    return epoch


def _mlp(width: int, outputs: int, device: torch.device) -> nn.Module:
    return nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, outputs)).to(device)


def embedding(tower: Any, files: Sequence[Path], batch: int, bf16: bool, device: torch.device) -> float:
    side = tower.to(device).eval().image_size[0]
    resize = transforms.Resize(side, transforms.InterpolationMode.BICUBIC)
    loader = _loader(_Files(files, resize, transforms.CenterCrop(side)), batch, device)

    def epoch() -> Tensor:
        with torch.inference_mode(), torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            return torch.cat([tower(pixels.to(device, non_blocking=True)) for pixels, _ in loader]).sum()

    return _speed(epoch, len(files), 2)


def projector(clip: Any, x: Tensor, labels: Tensor, anchors: Tensor, epochs: int) -> float:
    """`clip` has only the positions that the prompt fills."""
    clip.to(x.device).eval().requires_grad_(False)
    network = _mlp(x.shape[1], clip.token_embedding.embedding_dim, x.device)
    words: list[Tensor] = []
    ids = torch.arange(POSITIONS, device=x.device)

    def put_word(module: nn.Module, inputs: object, tokens: Tensor) -> Tensor:
        return torch.cat([tokens[:, :WORD_AT], words.pop()[:, None], tokens[:, WORD_AT + 1 :]], 1)

    def loss_of(rows: Tensor) -> Tensor:
        words.append(network(x[rows]))
        worded = clip.encode_text(ids.expand(len(rows), -1), normalize=True) / TEMPERATURE
        own = torch.arange(len(rows), device=x.device)
        return F.cross_entropy(worded @ x[rows].T, own) + F.cross_entropy(worded @ anchors.T, labels[rows])

    optimizer = torch.optim.SGD(network.parameters(), 2e-3, 0.9)
    with clip.token_embedding.register_forward_hook(put_word):
        return _speed(
            _training(lambda: torch.randperm(len(x), device=x.device).split(BATCH), loss_of, optimizer),
            len(x),
            epochs,
        )


def head(x: Tensor, labels: Tensor, anchors: Tensor, epochs: int) -> float:
    disentangler, weight = _mlp(x.shape[1], x.shape[1], x.device), nn.Parameter(anchors.clone())
    targets = anchors[labels] - x

    def loss_of(rows: Tensor) -> Tensor:
        images, target = x[rows], targets[rows]
        logits = F.normalize(images + target) @ F.normalize(weight).T / TEMPERATURE
        return 2 * F.mse_loss(disentangler(images), target) + F.cross_entropy(logits, labels[rows])

    optimizer = torch.optim.AdamW([*disentangler.parameters(), weight], 1e-4, fused=True)
    return _speed(
        _training(lambda: torch.randperm(len(x), device=x.device).split(BATCH), loss_of, optimizer),
        len(x),
        epochs,
    )


def finetuning(
    tower: Any, files: Sequence[Path], texts: Tensor, batch: int, bf16: bool, epochs: int
) -> float:
    """`texts` has the anchor of each file's class."""
    device, side = texts.device, tower.image_size[0]
    projection = nn.Linear(texts.shape[1], texts.shape[1])
    network = nn.ModuleList([tower, projection]).to(device).train().requires_grad_()
    crop = transforms.RandomResizedCrop(side, (0.5, 1), interpolation=transforms.InterpolationMode.BICUBIC)
    loader = _loader(_Files(files, crop, transforms.RandomHorizontalFlip()), batch, device)

    def loss_of(batch: tuple[Tensor, Tensor]) -> Tensor:
        pixels, rows = (tensor.to(device, non_blocking=True) for tensor in batch)
        with torch.autocast(device.type, torch.bfloat16, enabled=bf16):
            features = tower(pixels)
        logits = F.normalize(projection(F.normalize(features.float()))) @ texts[rows].T / TEMPERATURE
        own = torch.arange(len(rows), device=device)
        return (F.cross_entropy(logits, own) + F.cross_entropy(logits.T, own)) / 2

    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)
    return _speed(_training(lambda: loader, loss_of, optimizer), len(files), epochs)
