"""Saved DINOv2 and SigLIP towers in plain torch, because importing transformers takes most of a short `predict`.

Their weights have transformers' names, and their outputs are transformers' to the last bit.
"""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from widin.encoders.image import ImageEncoder

FILES = "config.json", "preprocessor_config.json"
_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}


def rebuilt(architecture: dict[str, Any], folder: Path) -> ImageEncoder | None:
    """None for any other model, and for these two in an unusual form."""
    files = {name: (folder / name).read_bytes() for name in FILES}
    config, steps = map(json.loads, files.values())
    tower = {"dinov2": _Dinov2, "siglip_vision_model": _Siglip}.get(config["model_type"])
    sides = steps.get("size") or {}
    crop = steps.get("crop_size" if steps.get("do_center_crop") else "size") or {}
    is_usual = (
        tower
        and not (architecture["own_code"] or architecture["projection"] or config.get("use_swiglu_ffn"))
        and config["hidden_act"] in _GELUS
        and all(config.get(part, True) for part in ("qkv_bias", "vision_use_head"))
        and all(isinstance(config[side], int) for side in ("image_size", "patch_size"))
        and "head_dim" not in config
        and steps["image_processor_type"] in ("BitImageProcessor", "SiglipImageProcessor")
        and all(steps.get(step) for step in ("do_resize", "do_rescale", "do_normalize"))
        and not steps.get("do_pad")
        and sides.keys() in ({"shortest_edge"}, {"height", "width"})
        and crop.keys() == {"height", "width"}
        and crop["height"] == crop["width"] <= min(sides.values())
    )
    return tower(architecture, files, crop["height"]) if tower and is_usual else None


def resized(picture: Image, sides: dict[str, int], resample: int) -> Image:
    if shortest := sides.get("shortest_edge"):
        width, height = (int(shortest * side / min(picture.size)) for side in picture.size)
        return picture.resize((width, height), resample)
    return picture.resize((sides["width"], sides["height"]), resample)


def _named(**parts: nn.Module | nn.Parameter) -> Any:
    module = nn.Module()
    for name, part in parts.items():
        setattr(module, name, part)
    return module


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


class _Saved(ImageEncoder):
    family = "hf"

    def __init__(self, architecture: dict[str, Any], files: dict[str, bytes], side: int) -> None:
        super().__init__()
        self.architecture, self._files, self.input_size = architecture, files, side
        self._config, self._steps = map(json.loads, files.values())
        self.dim, self._patch = self._config["hidden_size"], self._config["patch_size"]
        self.model = self._built(
            nn.Conv2d(3, self.dim, self._patch, self._patch), (self._config["image_size"] // self._patch) ** 2
        )

    def _built(self, patches: nn.Module, positions: int) -> Any:
        raise NotImplementedError

    def library_preprocess(self, picture: Image) -> Tensor:
        steps, side = self._steps, self.input_size
        picture = resized(picture, steps["size"], steps["resample"])
        left, top = ((length - side) // 2 for length in picture.size)
        values = np.asarray(picture.crop((left, top, left + side, top + side))).transpose(2, 0, 1)
        mean, std = (
            np.array(steps[name], np.float32).reshape(-1, 1, 1) for name in ("image_mean", "image_std")
        )
        return torch.from_numpy(((values * steps["rescale_factor"]).astype(np.float32, "C") - mean) / std)

    def write_files(self, folder: Path) -> None:
        for name, content in self._files.items():
            (folder / name).write_bytes(content)

    def _norm(self) -> nn.Module:
        return nn.LayerNorm(self.dim, self._config["layer_norm_eps"])

    def _mlp(self, width: int) -> nn.Module:
        mlp = nn.Sequential()
        mlp.fc1 = nn.Linear(self.dim, width)
        mlp.gelu = nn.GELU(_GELUS[self._config["hidden_act"]])
        mlp.fc2 = nn.Linear(width, self.dim)
        return mlp

    def _projections(self, last: str) -> nn.Module:
        return nn.ModuleDict(
            {name: nn.Linear(self.dim, self.dim) for name in ("q_proj", "k_proj", "v_proj", last)}
        )

    def _attended(self, projections: nn.ModuleDict, tokens: Tensor) -> Tensor:
        *inward, outward = projections.values()
        heads = self._config["num_attention_heads"]
        query, key, value = (part(tokens).unflatten(2, (heads, -1)).transpose(1, 2) for part in inward)
        mixed = F.scaled_dot_product_attention(query, key, value, scale=(self.dim // heads) ** -0.5)
        attended: Tensor = outward(mixed.transpose(1, 2).flatten(2))
        return attended

    def _fitted(self, positions: Tensor) -> Tensor:
        """[1, N, dim] for the side that the tower was trained at -> the same for `input_size`."""
        trained, side = math.isqrt(positions.shape[1]), self.input_size // self._patch
        if side == trained:
            return positions
        grid = positions.unflatten(1, (trained, trained)).permute(0, 3, 1, 2)
        fitted = F.interpolate(grid.float(), (side, side), mode="bicubic").to(grid.dtype)
        return fitted.permute(0, 2, 3, 1).flatten(1, 2)


class _Dinov2(_Saved):
    def _built(self, patches: nn.Module, positions: int) -> Any:
        blocks = nn.ModuleList(
            _named(
                norm1=self._norm(),
                attention=self._projections("o_proj"),
                layer_scale1=_named(lambda1=_weight(self.dim)),
                norm2=self._norm(),
                mlp=self._mlp(int(self.dim * self._config["mlp_ratio"])),
                layer_scale2=_named(lambda1=_weight(self.dim)),
            )
            for _ in range(self._config["num_hidden_layers"])
        )
        embeddings = _named(
            cls_token=_weight(1, 1, self.dim),
            position_embeddings=_weight(1, 1 + positions, self.dim),
            patch_embeddings=_named(projection=patches),
        )
        return _named(embeddings=embeddings, encoder=_named(layer=blocks), layernorm=self._norm())

    def forward(self, pixels: Tensor) -> Tensor:
        start = self.model.embeddings
        patches = start.patch_embeddings.projection(pixels).flatten(2).mT
        positions = start.position_embeddings
        tokens = torch.cat([start.cls_token.expand(pixels.shape[0], -1, -1), patches], 1)
        tokens = tokens + torch.cat([positions[:, :1], self._fitted(positions[:, 1:])], 1)
        for block in self.model.encoder.layer:
            tokens = (
                self._attended(block.attention, block.norm1(tokens)) * block.layer_scale1.lambda1 + tokens
            )
            tokens = block.mlp(block.norm2(tokens)) * block.layer_scale2.lambda1 + tokens
        pooled: Tensor = self.model.layernorm(tokens)[:, 0]
        return pooled

    def read_at_first_token(self) -> list[nn.Module]:
        last = self.model.encoder.layer[-1]
        return [last.attention.o_proj, last.mlp]


class _Siglip(_Saved):
    def _built(self, patches: nn.Module, positions: int) -> Any:
        width = self._config["intermediate_size"]
        blocks = nn.ModuleList(
            _named(
                layer_norm1=self._norm(),
                self_attn=self._projections("out_proj"),
                layer_norm2=self._norm(),
                mlp=self._mlp(width),
            )
            for _ in range(self._config["num_hidden_layers"])
        )
        pooling = nn.MultiheadAttention(self.dim, self._config["num_attention_heads"], batch_first=True)
        return _named(
            embeddings=_named(
                patch_embedding=patches, position_embedding=_named(weight=_weight(positions, self.dim))
            ),
            encoder=_named(layers=blocks),
            post_layernorm=self._norm(),
            head=_named(
                probe=_weight(1, 1, self.dim), attention=pooling, layernorm=self._norm(), mlp=self._mlp(width)
            ),
        )

    def forward(self, pixels: Tensor) -> Tensor:
        start, head = self.model.embeddings, self.model.head
        patches = start.patch_embedding(pixels).flatten(2).mT.contiguous()
        tokens = patches + self._fitted(start.position_embedding.weight[None])
        for block in self.model.encoder.layers:
            tokens = tokens + self._attended(block.self_attn, block.layer_norm1(tokens))
            tokens = tokens + block.mlp(block.layer_norm2(tokens))
        tokens = tokens_first_in_memory(self.model.post_layernorm(tokens))
        pooled = head.attention(head.probe.repeat(pixels.shape[0], 1, 1), tokens, tokens)[0]
        features: Tensor = (pooled + head.mlp(head.layernorm(pooled)))[:, 0]
        return features


def tokens_first_in_memory(tokens: Tensor) -> Tensor:
    """The attention that pools SigLIP transposes its keys. Projecting them would copy a weight for each token."""
    return tokens.transpose(0, 1).contiguous().transpose(0, 1)
