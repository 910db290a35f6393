"""Tiny random models, saved to a folder with no network. Each builder returns the encoder's name.

They take 32 px images and give 32 dimensions. Tokenizers know WORDS whole and spell out the rest.
"""

import io
import json
import string
from pathlib import Path

import torch
from safetensors.torch import save_file

WORDS = (  # noqa: SIM905
    "an the of in on this is image photo picture sketch painting drawing cartoon type small large "
    "dog cat bird horse house red green blue circle square triangle"
).split()
LAYERS = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
VISION = {**LAYERS, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def randomised(model, seed=0):
    """Weights large enough to tell inputs apart, with no norm or bias left at a value that hides a fault."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            if weight.ndim < 2:
                weight.copy_(0.05 * noise + name.endswith("weight"))
            elif "token_embedding" in name or "word_embeddings" in name:
                weight.copy_(noise)
            else:
                weight.copy_(noise / weight[0].numel() ** 0.5)
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                buffer.add_(0.1 * torch.rand(buffer.shape, generator=generator))
    return model.eval()


def save_hf(folder, model_class, config, *companions, seed=0):
    with torch.random.fork_rng(devices=[]):
        model = randomised(model_class(config), seed)
    for part in (model, *companions):
        part.save_pretrained(folder)
    return f"hf:{Path(folder).resolve()}"


def clip_tokenizer():
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPTokenizer

    letters = sorted(ByteLevel.alphabet())
    merges = {}
    for word in WORDS:  # From the end, so that no word's merges spoil another's.
        for start in reversed(range(len(word) - 1)):
            merges[word[start], f"{word[start + 1 :]}</w>"] = None
    tokens = [*letters, *(f"{c}</w>" for c in letters), *map("".join, merges)]
    vocabulary = {token: n for n, token in enumerate([*tokens, "<|startoftext|>", "<|endoftext|>"])}
    return CLIPTokenizer(vocab=vocabulary, merges=list(merges))


def clip_text_config(tokenizer):
    ids = {f"{kind}_token_id": getattr(tokenizer, f"{kind}_token_id") for kind in ("bos", "eos", "pad")}
    return {**LAYERS, **ids, "vocab_size": len(tokenizer), "max_position_embeddings": 128}


def tiny_clip(folder, seed=0, blocks=2):
    from transformers import CLIPConfig, CLIPImageProcessorPil, CLIPModel

    tokenizer = clip_tokenizer()
    vision = VISION | {"num_hidden_layers": blocks}
    config = CLIPConfig(text_config=clip_text_config(tokenizer), vision_config=vision, projection_dim=32)
    processor = CLIPImageProcessorPil(size={"shortest_edge": 32}, crop_size=SQUARE)
    return save_hf(folder, CLIPModel, config, tokenizer, processor, seed=seed)


def vit_processor():
    from transformers import ViTImageProcessorPil

    return ViTImageProcessorPil(size=SQUARE)


def tiny_vit(folder, seed=0, blocks=2):
    from transformers import ViTConfig, ViTModel

    return save_hf(
        folder, ViTModel, ViTConfig(**VISION | {"num_hidden_layers": blocks}), vit_processor(), seed=seed
    )


def bert_tokenizer():
    from transformers import BertTokenizer

    letters = string.ascii_lowercase + string.digits
    specials = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]"]
    tokens = [*specials, *letters, *string.punctuation, *(f"##{c}" for c in letters), *WORDS]
    return BertTokenizer(vocab={token: n for n, token in enumerate(tokens)})


def tiny_bert(folder, seed=0, pooling="mean"):
    """A sentence-transformers model, or with `pooling=None` a plain BERT."""
    from transformers import BertConfig, BertModel

    tokenizer = bert_tokenizer()
    config = BertConfig(**LAYERS, vocab_size=len(tokenizer), max_position_embeddings=128, pad_token_id=1)
    name = save_hf(folder, BertModel, config, tokenizer, seed=seed)
    if pooling:
        Path(folder, "1_Pooling").mkdir(exist_ok=True)
        settings = {"pooling_mode_cls_token": pooling == "cls", "pooling_mode_mean_tokens": pooling == "mean"}
        Path(folder, "1_Pooling/config.json").write_text(json.dumps(settings))
    return name


def siglip_tokenizer(folder):
    import sentencepiece
    from transformers import SiglipTokenizer

    pieces = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([" ".join([*WORDS, *string.ascii_lowercase, *string.digits])]),
        model_writer=pieces,
        model_type="bpe",
        vocab_size=400,
        hard_vocab_limit=False,
        character_coverage=1.0,
        num_threads=1,
        minloglevel=2,
    )
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "spiece.model").write_bytes(pieces.getvalue())
    return SiglipTokenizer(str(Path(folder, "spiece.model")), model_input_names=["input_ids"])


def tiny_siglip(folder, seed=0):
    from transformers import SiglipConfig, SiglipImageProcessorPil, SiglipModel

    tokenizer = siglip_tokenizer(folder)
    text = {**LAYERS, "vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": None}
    config = SiglipConfig(text_config=text, vision_config=VISION)
    return save_hf(folder, SiglipModel, config, tokenizer, SiglipImageProcessorPil(size=SQUARE), seed=seed)


def tiny_open_clip(folder, seed=0, *, vision=None, text=None, **settings):
    """`vision`, `text` and `settings` amend its vision_cfg, text_cfg and model_cfg."""
    import open_clip

    settings = {
        "embed_dim": 32,
        "vision_cfg": {"image_size": 32, "patch_size": 8, "width": 32, "head_width": 8, "layers": 2},
        "text_cfg": {"width": 32, "heads": 4, "layers": 2},
        **settings,
    }
    settings["vision_cfg"] |= vision or {}
    settings["text_cfg"] |= text or {}
    model_class = open_clip.CustomTextCLIP if settings.get("custom_text") else open_clip.CLIP
    with torch.random.fork_rng(devices=[]):
        model = model_class(**{key: value for key, value in settings.items() if key != "custom_text"})
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_file(randomised(model, seed).state_dict(), Path(folder, "open_clip_model.safetensors"))
    described = {"model_cfg": settings, "preprocess_cfg": {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}}
    Path(folder, "open_clip_config.json").write_text(json.dumps(described))
    return f"open_clip:{Path(folder).resolve()}"


def _save_timm(folder, architecture, arguments, classes, seed):
    import timm

    with torch.random.fork_rng(devices=[]):
        model = randomised(timm.create_model(architecture, num_classes=classes, **arguments), seed)
    kept = ("interpolation", "mean", "std", "crop_pct", "classifier", "fixed_input_size")
    card = {**{key: model.pretrained_cfg[key] for key in kept}, "input_size": [3, 32, 32]}
    config = {"architecture": architecture, "num_classes": classes, "model_args": arguments}
    Path(folder).mkdir(parents=True, exist_ok=True)
    save_file(model.state_dict(), Path(folder, "model.safetensors"))
    Path(folder, "config.json").write_text(json.dumps({**config, "pretrained_cfg": card}))
    return f"timm:{Path(folder).resolve()}"


def tiny_timm(folder, seed=0, classes=10):
    """A supervised ViT with its classifier."""
    arguments = {"img_size": 32, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 4}
    return _save_timm(folder, "vit_tiny_patch16_224", arguments, classes, seed)


def tiny_resnet(folder, seed=0, classes=10):
    """A supervised timm ResNet, with BatchNorm."""
    return _save_timm(folder, "resnet18", {"layers": [1, 1, 1, 1], "channels": [8, 8, 16, 32]}, classes, seed)
