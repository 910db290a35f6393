"""Tiny random detectors, and pictures that need no files."""

import numpy as np
from PIL import Image

from widin.core.hashing import digest_of


def tiny_owlvit(folder, seed=0, query_length=32):
    """Saves a random OWL-ViT that reads any text letter by letter, and returns its name for a spec."""
    return _tiny_detector("OwlViT", folder, seed, query_length)


def tiny_owlv2(folder, seed=0, query_length=32):
    return _tiny_detector("Owlv2", folder, seed, query_length)


def _tiny_detector(family, folder, seed, query_length):
    import torch
    import transformers
    from tokenizers.pre_tokenizers import ByteLevel

    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(letter + "</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(
        vocab={token: i for i, token in enumerate(tokens)},
        merges=[],
        pad_token="!",
        model_max_length=query_length,
    )
    tower = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"vocab_size": len(tokens), "bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    config = getattr(transformers, f"{family}Config")(
        text_config=tower | text | {"max_position_embeddings": query_length},
        vision_config=tower | {"image_size": 32, "patch_size": 8},
        projection_dim=16,
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        model = getattr(transformers, f"{family}ForObjectDetection")(config)
        # The library's own initialisation saturates the heads: every box empty or every score 0 or 1.
        for weight in model.parameters():
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=weight[0].numel() ** -0.5)
        torch.nn.init.normal_(model.class_head.logit_shift.weight, std=0.01)
        torch.nn.init.normal_(model.class_head.logit_scale.weight, std=0.01)
    processor = getattr(transformers, f"{family}ImageProcessorPil")(size={"height": 32, "width": 32})
    for part in (model, tokenizer, processor):
        part.save_pretrained(folder)
    return f"hf:{folder}"


class Drawn:
    """Random pictures of the given (width, height), which record when they are decoded."""

    def __init__(self, sizes, seeds=None):
        self.sizes = list(sizes)
        self.seeds = list(range(len(self.sizes)) if seeds is None else seeds)
        self.decoded = []

    @property
    def fingerprint(self):
        return digest_of(self.sizes, self.seeds)

    @property
    def digests(self):
        return [digest_of(*one) for one in zip(self.sizes, self.seeds, strict=True)]

    def __len__(self):
        return len(self.sizes)

    def __getitem__(self, position):
        size = self.sizes[position]
        self.decoded.append(position)
        blots = np.random.default_rng(self.seeds[position]).integers(0, 256, (6, 6, 3), dtype=np.uint8)
        return Image.fromarray(blots).resize(size)

    def take(self, positions):
        return Drawn([self.sizes[i] for i in positions], [self.seeds[i] for i in positions])
