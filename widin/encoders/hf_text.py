"""transformers' text towers: CLIP, OWL-ViT, SigLIP and BERT-likes."""

from typing import Any

import torch
from torch import Tensor, nn

from widin.encoders.hf_model import load_pretrained, model_folder, reading
from widin.encoders.refs import EncoderRef
from widin.encoders.text import TextTower, Tokenize
from widin.encoders.transformer import Layer, Stack


def load(ref: EncoderRef, device: torch.device) -> TextTower:
    from transformers import AutoModel

    model = load_pretrained(AutoModel, ref).requires_grad_(False)
    tokenizer, tokenize = _tokenizer(ref)
    if ref.architecture["pooling"]:
        return _bert_tower(model.to(device), tokenizer, tokenize, ref.architecture["pooling"])
    text = model.text_model.to(device)
    if model.config.model_type == "siglip":
        return _siglip_tower(text, tokenize, tokenizer.pad_token_id)
    return _clip_tower(text, model.text_projection.to(device), tokenize, tokenizer.pad_token_id)


def load_tokenizer(ref: EncoderRef) -> Tokenize:
    return _tokenizer(ref)[1]


def _tokenizer(ref: EncoderRef) -> tuple[Any, Tokenize]:
    from transformers import AutoConfig, AutoTokenizer

    folder = model_folder(ref)
    with reading(ref.name):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=ref.trust_code)
        config = AutoConfig.from_pretrained(folder, trust_remote_code=ref.trust_code)

    def tokenize(text: str) -> list[int]:
        text = text.lower() if config.model_type == "siglip" else text  # SigLIP 2's tokenizer may not do it.
        return list(tokenizer(text, truncation=False, padding=False, verbose=False)["input_ids"])

    return tokenizer, tokenize


def _clip_tower(text: Any, projection: nn.Linear, tokenize: Tokenize, pad_id: int) -> TextTower:
    """CLIP's or OWL-ViT's: causal, and pooled at the end token."""
    # Early CLIP configs give the wrong end token, 2; transformers then pools at the highest id.
    end_id = getattr(text, "eos_token_id", 2)
    return TextTower(
        tokenize=tokenize,
        embedding=text.embeddings.token_embedding,
        forward=lambda ids, _: projection(text(input_ids=ids).pooler_output),
        max_length=text.config.max_position_embeddings,
        pad_id=pad_id,
        padding="ignored",
        stack=Stack(
            layers=[_clip_layer(layer, text.config) for layer in text.encoder.layers],
            causal=True,
            enter=lambda tokens, positions: tokens + text.embeddings.position_embedding(positions),
            pool_at=lambda ids: ids.index(max(ids) if end_id == 2 else end_id),
            finish=lambda pooled: projection(text.final_layer_norm(pooled)),
        ),
    )


def _siglip_tower(text: Any, tokenize: Tokenize, pad_id: int) -> TextTower:
    """It reads its padding, pools at the last position and has its projection inside."""
    return TextTower(
        tokenize=tokenize,
        embedding=text.embeddings.token_embedding,
        forward=lambda ids, _: text(input_ids=ids).pooler_output,
        max_length=text.config.max_position_embeddings,
        pad_id=pad_id,
        padding="read",
        stack=Stack(
            layers=[_clip_layer(layer, text.config) for layer in text.encoder.layers],
            causal=False,
            enter=lambda tokens, positions: tokens + text.embeddings.position_embedding(positions),
            pool_at=lambda ids: len(ids) - 1,
            finish=lambda pooled: text.head(text.final_layer_norm(pooled)),
        ),
    )


def _bert_tower(model: Any, tokenizer: Any, tokenize: Tokenize, pooling: str) -> TextTower:
    def forward(ids: Tensor, mask: Tensor) -> Tensor:
        hidden: Tensor = model(input_ids=ids, attention_mask=mask).last_hidden_state
        if pooling == "cls":
            return hidden[:, 0]
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)

    config = model.config
    # RoBERTa and MPNet number their positions from just after the padding id.
    padding_id = getattr(getattr(model, "embeddings", None), "padding_idx", None)
    first = 0 if padding_id is None else padding_id + 1
    plain = config.model_type in ("bert", "roberta", "xlm-roberta") and (
        getattr(config, "position_embedding_type", "absolute") == "absolute"
    )
    return TextTower(
        tokenize=tokenize,
        embedding=model.get_input_embeddings(),
        forward=forward,
        max_length=min(tokenizer.model_max_length, getattr(config, "max_position_embeddings", 512) - first),
        pad_id=tokenizer.pad_token_id,
        padding="masked",
        stack=_bert_stack(model, pooling, first) if plain else None,
    )


def _bert_stack(model: Any, pooling: str, first_position: int) -> Stack:
    tables = model.embeddings
    segment = tables.token_type_embeddings.weight[0]
    return Stack(
        layers=[_bert_layer(layer, model.config) for layer in model.encoder.layer],
        causal=False,
        enter=lambda tokens, positions: tables.LayerNorm(
            tokens + segment + tables.position_embeddings(positions + first_position)
        ),
        pool_at=(lambda _: 0) if pooling == "cls" else None,
        finish=lambda pooled: pooled,
    )


def _bert_layer(layer: Any, config: Any) -> Layer:
    attention = layer.attention
    return Layer(
        attention_heads=config.num_attention_heads,
        qkv=_fused(attention.self.query, attention.self.key, attention.self.value),
        out=attention.output.dense,
        attention_norm=attention.output.LayerNorm,
        up=layer.intermediate.dense,
        activation=layer.intermediate.intermediate_act_fn,
        down=layer.output.dense,
        mlp_norm=layer.output.LayerNorm,
        norm_first=False,
    )


def _clip_layer(layer: Any, config: Any) -> Layer:
    attention = layer.self_attn
    return Layer(
        attention_heads=config.num_attention_heads,
        qkv=_fused(attention.q_proj, attention.k_proj, attention.v_proj),
        out=attention.out_proj,
        attention_norm=layer.layer_norm1,
        up=layer.mlp.fc1,
        activation=layer.mlp.activation_fn,
        down=layer.mlp.fc2,
        mlp_norm=layer.layer_norm2,
        norm_first=True,
    )


def _fused(*parts: Any) -> tuple[Tensor, Tensor]:
    return torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts])
