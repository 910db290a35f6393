"""The exact, fast pseudo-word path: only what depends on the word is computed for each word.

Several prompts lie end to end in one sequence, with no padding, and a mask keeps them apart.
A causal tower also keeps the keys and values of all that precedes the word, and drops all that follows
the pooled position.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from widin.encoders.attention import additive
from widin.encoders.transformer import Stack

# Attention costs the square of a sequence's length, so many prompts take several passes.
_MOST_POSITIONS = 96


@dataclass(frozen=True)
class Prompt:
    ids: list[int]
    slot: int
    """The position of the pseudo-word."""


def passes(stack: Stack, embedding: nn.Embedding, prompts: Sequence[Prompt]) -> list["PackedPrompts"]:
    """Consecutive groups of the prompts, each small enough for one pass."""
    groups: list[list[Prompt]] = []
    room = 0
    for prompt in prompts:
        if stack.causal and stack.pool_at:
            prompt = Prompt(prompt.ids[: stack.pool_at(prompt.ids) + 1], prompt.slot)
        if len(prompt.ids) > room:
            groups.append([])
            room = _MOST_POSITIONS
        groups[-1].append(prompt)
        room -= len(prompt.ids)
    return [PackedPrompts(stack, embedding, group) for group in groups]


class PackedPrompts:
    """Words [B, W] -> embeddings [P, B, D]. A call only launches work: it never waits for the device."""

    def __init__(self, stack: Stack, embedding: nn.Embedding, prompts: Sequence[Prompt]) -> None:
        # Each place is (prompt, position). The sequence is: kept prefixes, the P words, the other positions.
        places = [(n, at) for n, prompt in enumerate(prompts) for at in range(len(prompt.ids))]
        kept = [(n, at) for n, at in places if stack.causal and at < prompts[n].slot]
        slots = [(n, prompt.slot) for n, prompt in enumerate(prompts)]
        live = slots + [place for place in places if place not in kept and place not in slots]

        device = embedding.weight.device
        owner, position = torch.tensor(kept + live, device=device).T
        ids = torch.tensor([prompts[n].ids[at] for n, at in kept + live], device=device)
        visible = owner[:, None] == owner
        if stack.causal:
            visible &= position[:, None] >= position
        x = stack.enter(embedding(ids), position)
        first, others = len(kept), len(kept) + len(slots)

        self._stack = stack
        self._mask = additive(visible[first:])
        self._prefixes = stack.keys_and_values(x[:first], additive(visible[:first, :first])) if kept else None
        self._slot_positions = position[first:others]
        # Until the first attention, the other positions do not depend on the word either.
        self._others, self._others_qkv = x[others:], stack.layers[0].project(x[others:])
        self._pooled = None
        if stack.pool_at:
            pooled = [live.index((n, stack.pool_at(prompt.ids))) for n, prompt in enumerate(prompts)]
            self._pooled = torch.tensor(pooled, device=device)
        members = owner[first:others, None] == owner[first:]
        self._mean = members / members.sum(1, keepdim=True)

    def __call__(self, words: Tensor) -> Tensor:
        stack, batch = self._stack, len(words)
        slots = stack.enter(words[:, None], self._slot_positions)
        x = torch.cat([slots, self._others.expand(batch, -1, -1)], 1)
        qkv = torch.cat([stack.layers[0].project(slots), self._others_qkv.expand(batch, -1, -1)], 1)
        x = stack.run(x, self._mask, self._pooled, self._prefixes, qkv)
        return stack.finish(self._mean @ x if self._pooled is None else x).transpose(0, 1)
