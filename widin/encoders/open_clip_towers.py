"""open_clip's towers, each built alone so that the other costs nothing."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from widin.encoders.files import load_strictly, read_weights, under
from widin.encoders.image import ImageEncoder
from widin.encoders.refs import EncoderRef
from widin.encoders.text import TextTower, Tokenize
from widin.encoders.transformer import Layer, Stack


class OpenClipImageEncoder(ImageEncoder):
    family = "open_clip"

    def __init__(self, architecture: dict[str, Any], state: dict[str, Tensor] | None = None) -> None:
        from open_clip.model import _build_vision_tower, resize_pos_embed
        from open_clip.transform import PreprocessCfg, image_transform_v2

        super().__init__()
        self.architecture = architecture
        vision, side = {**architecture["vision"], "timm_model_pretrained": False}, architecture["image_size"]
        from_timm = bool(vision.get("timm_model_name"))
        if side and not from_timm:
            vision["image_size"] = side
        self.visual = _build_vision_tower(architecture["embed_dim"], vision, architecture["quick_gelu"])
        if state is not None:
            if side and not from_timm:
                resize_pos_embed(state, SimpleNamespace(visual=self.visual))
            load_strictly(self.visual, under("visual.", state), "this open_clip image tower")
        if side and from_timm:
            self.visual.set_input_size(side)
        preprocessing = PreprocessCfg(size=side or self.visual.image_size, **architecture["preprocessing"])
        self._transform = image_transform_v2(preprocessing, is_train=False)

    def forward(self, pixels: Tensor) -> Tensor:
        features: Tensor = self.visual(pixels)
        return features

    def with_patches(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """A ResNet's attention pool projects every position already. A ViT's last steps are run on its patches too."""
        visual, seen = self.visual, []
        is_resnet = hasattr(visual, "attnpool")
        last = visual.attnpool.c_proj if is_resnet else visual.transformer
        with last.register_forward_hook(lambda _module, _inputs, output: seen.append(output)):
            whole = visual(pixels)
        patches = seen[0][:, 1:]
        return whole, patches if is_resnet else visual.ln_post(patches) @ visual.proj

    def library_preprocess(self, picture: Image) -> Tensor:
        pixels: Tensor = self._transform(picture)
        return pixels

    def read_at_first_token(self) -> list[nn.Module]:
        from open_clip.transformer import VisionTransformer

        visual = self.visual
        pooled_at_cls = (
            type(visual) is VisionTransformer and visual.pool_type == "tok" and not visual.attn_pool
        )
        return [visual.transformer.resblocks[-1].mlp] if pooled_at_cls else []


def load_image(ref: EncoderRef) -> ImageEncoder:
    return OpenClipImageEncoder(ref.architecture, read_weights(ref.files[0].path()) if ref.files else None)


def has_patches(ref: EncoderRef) -> bool:
    return not any(ref.architecture["vision"].get(key) for key in ("timm_model_name", "attentional_pool"))


def load_text(ref: EncoderRef, device: torch.device) -> TextTower:
    from open_clip.model import _build_text_tower

    architecture = ref.architecture
    text = _build_text_tower(architecture["embed_dim"], architecture["text"], architecture["quick_gelu"])
    state = read_weights(ref.files[0].path())
    # CustomTextCLIP keeps the tower under `text`; CLIP keeps it at the top, where OpenAI's also has sizes.
    others = ("visual.", "logit_", "input_resolution", "context_length", "vocab_size")
    own = under("text.", state) or {key: value for key, value in state.items() if not key.startswith(others)}
    load_strictly(text, own, "this open_clip text tower")
    return text_tower(text.eval().requires_grad_(False).to(device), _tokenizer(ref))


def load_tokenizer(ref: EncoderRef) -> Tokenize:
    return partial(_tokenize, _tokenizer(ref))


def _tokenizer(ref: EncoderRef) -> Any:
    from open_clip.model import CLIPTextCfg
    from open_clip.tokenizer import HFTokenizer, SimpleTokenizer

    config = CLIPTextCfg(**ref.architecture["text"])
    options = {**(config.tokenizer_kwargs or {}), "context_length": config.context_length}
    if len(ref.files) > 1:
        return HFTokenizer(str(ref.files[1].folder()), **{**options, "trust_remote_code": False})
    return SimpleTokenizer(**options)


def _tokenize(tokenizer: Any, words: str) -> list[int]:
    from open_clip.tokenizer import HFTokenizer

    # The tokenizer cuts in silence. One spare position lets a text that is too long show.
    spare = tokenizer.context_length + 1
    if isinstance(tokenizer, HFTokenizer):
        return list(tokenizer([words], context_length=spare, pad=False)[0].tolist())
    ids, real = tokenizer([words], context_length=spare, output_mask=True)
    return list(ids[real].tolist())


def text_tower(text: Any, tokenizer: Any) -> TextTower:
    """From open_clip's TextTransformer."""
    stack = _stack(text)
    ends_early = stack is not None and stack.causal and text.pool_type in ("argmax", "eos")
    return TextTower(
        tokenize=partial(_tokenize, tokenizer),
        embedding=text.token_embedding,
        forward=lambda ids, _: text(ids),
        max_length=text.context_length,
        pad_id=getattr(tokenizer, "pad_token_id", None) or 0,
        padding="ignored" if ends_early else "read",
        stack=stack,
    )


def _stack(text: Any) -> Stack | None:
    from open_clip.transformer import ResidualAttentionBlock

    causal = text.attn_mask is not None
    poolings: dict[str, Callable[[list[int]], int]] = {
        "argmax": lambda ids: ids.index(max(ids)),
        "eos": lambda ids: ids.index(text.eos_id),
        "last": lambda ids: len(ids) - 1,
    }
    blocks = text.transformer.resblocks
    plain = all(type(block) is ResidualAttentionBlock and type(block.ls_1) is nn.Identity for block in blocks)
    if not plain or text.cls_emb is not None or text.use_pad_mask or text.pool_type not in poolings:
        return None

    def finish(pooled: Tensor) -> Tensor:
        normed: Tensor = text.ln_final(pooled)
        projection = text.text_projection
        if isinstance(projection, nn.Linear):
            return projection.forward(normed)
        return normed if projection is None else normed @ projection

    return Stack(
        layers=[_layer(block) for block in blocks],
        causal=causal,
        enter=lambda tokens, positions: tokens + text.positional_embedding[positions],
        pool_at=poolings[text.pool_type],
        finish=finish,
    )


def _layer(block: Any) -> Layer:
    return Layer(
        attention_heads=block.attn.num_heads,
        qkv=(block.attn.in_proj_weight, block.attn.in_proj_bias),
        out=block.attn.out_proj,
        attention_norm=block.ln_1,
        up=block.mlp.c_fc,
        activation=block.mlp.gelu,
        down=block.mlp.c_proj,
        mlp_norm=block.ln_2,
        norm_first=True,
    )
