"""Whether a text tower knows the classes by their names. Part numbers and emoji mean nothing to it."""

import math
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

MOST_ROWS = 16384


def _recall(context: Context, head: Head, embeddings: Tensors, labels: Tensor) -> Tensors:
    """Gives the share of each class's images that the head gets right. Rows beyond `labels` are not read.

    A text tower favours some names throughout a domain, and others in the next. That says nothing of whether it
    knows them, so each class's usual logit is taken off first.
    """
    rows = slice(0, len(labels), 1 + len(labels) // MOST_ROWS)
    logits, labels = head.on_stored(embeddings, context.device, rows), labels[rows]
    images = torch.bincount(labels)
    usual = (1 / images[labels]) @ logits / images.count_nonzero()
    correct = (logits - usual).argmax(1) == labels
    return {"recall": (torch.bincount(labels, correct.float()) / images)[images > 0]}


RECALL = Stage("recall", 2, _recall, brief=True)


def trust_in_names(lab: Lab, zero_shot: Node[Head]) -> Node[float]:
    """From 0 to 1: the share of what chance would miss that zero-shot gets right, on the source's training images.

    Luck earns nothing: two standard errors of chance's own accuracy count as chance.
    """

    def trust(found: Tensors) -> float:
        chance = 1 / len(lab.task.classes)
        luck = chance + 2 * math.sqrt(chance * (1 - chance) / len(lab.task.train))
        return max(0.0, (found["recall"].mean().item() - luck) / (1 - luck)) if luck < 1 else 0.0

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
