"""Whether a text tower knows the classes by their names. Part numbers and emoji mean nothing to it."""

import re
from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from widin.core.graph import Node, Step, later
from widin.core.stage import Context, Stage, Tensors
from widin.encoders import EncoderRef, load_tokenizer
from widin.fitting.lab import Lab
from widin.model.head import Head
from widin.recipe.prompts import PAPER_PROMPT, fill

ROWS_AT_ONCE = 1024
NO_TRUST, FULL_TRUST = 0.5, 0.9
"""Accuracies beyond chance, as shares of what is possible."""


@torch.no_grad()
def _recall(context: Context, head: Head, embeddings: Tensors, labels: Tensor) -> Tensors:
    """Gives the share of each class's images that the head gets right. Rows beyond `labels` are not read."""
    head = head.to(context.device)
    x, length = (embeddings[name][: len(labels)].split(ROWS_AT_ONCE) for name in ("x", "length"))
    answers = [
        head((rows * scale).to(context.device)).argmax(1).cpu() for rows, scale in zip(x, length, strict=True)
    ]
    images = torch.bincount(labels)
    return {"recall": (torch.bincount(labels, (torch.cat(answers) == labels).float()) / images)[images > 0]}


RECALL = Stage("recall", 1, _recall, brief=True)


def trust_in_names(lab: Lab, zero_shot: Node[Head]) -> Node[float]:
    """From 0 to 1, by zero-shot's accuracy on the source's training images.

    It goes by the worse half of the classes, since a few well-known names would hide those that are not.
    """

    def trust(found: Tensors) -> float:
        recall, chance = found["recall"], 1 / len(lab.task.classes)
        beyond_chance = (recall.sort().values[: (len(recall) + 1) // 2].mean().item() - chance) / (1 - chance)
        return min(1.0, max(0.0, (beyond_chance - NO_TRUST) / (FULL_TRUST - NO_TRUST)))

    labels = later(lab.task.kind.truth, lab.task.train)
    return later(trust, Step({"head": zero_shot, "embeddings": lab.embeddings, "labels": labels}, (), RECALL))


def read_alike(text: EncoderRef, names: Sequence[str]) -> list[list[str]]:
    """The groups of names that the text tower reads as the same tokens."""
    plain = [" ".join(name.lower().split()) for name in names]
    # A tokenizer takes seconds to load, and every one tells plain English words apart.
    if all(re.fullmatch("[a-z0-9 ]+", name) for name in plain) and len(set(plain)) == len(plain):
        return []
    tokenize, groups = load_tokenizer(text), defaultdict(list)
    for name in names:
        groups[tuple(tokenize(fill(PAPER_PROMPT, name)))].append(name)
    return [group for group in groups.values() if len(set(group)) > 1]
