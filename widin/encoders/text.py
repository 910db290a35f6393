"""A frozen text tower: whole texts, and prompts with a pseudo-word."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

import torch
from torch import Tensor, nn

from widin.core.errors import InputError
from widin.encoders.attention import additive
from widin.encoders.transformer import Stack
from widin.encoders.wording import Prompt, passes

_POSITIONS_A_BATCH = 4096
# Two that are whole tokens stand in for the pseudo-word. Not every short word is: SigLIP splits "a" in two.
_STAND_INS = ("dog", "cat", "the", "of", "in", "a", "b")

Tokenize = Callable[[str], list[int]]
"""A text's ids with the start and end tokens, neither padded nor cut."""


@dataclass(frozen=True)
class TextTower:
    """What a family tells `TextEncoder` of its model."""

    tokenize: Tokenize
    embedding: nn.Embedding
    forward: Callable[[Tensor, Tensor], Tensor]
    """The library's own: ids [N, T] and their mask [N, T] -> [N, D]."""
    max_length: int
    pad_id: int
    padding: Literal["ignored", "masked", "read"]
    """CLIP pads to `max_length` and never looks; BERT needs no padding; SigLIP's output depends on it."""
    stack: Stack | None
    """The same layers for the fast path, where the architecture is one that it knows."""


class TextEncoder:
    def __init__(self, tower: TextTower, *, stock: bool = False) -> None:
        self._tower = tower
        self._stack = None if stock else tower.stack
        table = tower.embedding.weight
        self.device = table.device
        self.never_waits = self._stack is not None
        """For the device, while it words. A library's own forward pass may."""
        self.token_dim: int = table.shape[1]
        self.dim: int = self._encode_alike([self._ids("a")]).shape[1]

    @torch.no_grad()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """[N, dim] on the tower's device, not normalised."""
        rows = [self._ids(text) for text in texts]
        alike = defaultdict(list)
        for number, ids in enumerate(rows):
            alike[len(ids), self._pool_at(ids)].append(number)
        embeddings = torch.empty(len(rows), self.dim, device=self.device)
        for (length, _), numbers in alike.items():
            padded = self._stack is None and self._tower.padding != "masked"
            size = max(1, _POSITIONS_A_BATCH // (self._tower.max_length if padded else length))
            for start in range(0, len(numbers), size):
                batch = numbers[start : start + size]
                embeddings[batch] = self._encode_alike([rows[number] for number in batch]).float()
        return embeddings

    def wording(self, slots: Sequence[tuple[str, str]]) -> Callable[[Tensor], Tensor]:
        """A differentiable map from words [B, token_dim] to embeddings [P, B, dim], not normalised.

        Each of the P slots is the text before the pseudo-word and the text after it.
        """
        prompts = [self._prompt(before, after) for before, after in slots]
        parts: Sequence[Callable[[Tensor], Tensor]]
        if self._stack:
            with torch.no_grad():
                parts = passes(self._stack, self._tower.embedding, prompts)
        else:
            parts = [partial(self._stock_wording, *self._padded([p.ids]), p.slot) for p in prompts]

        def worded(words: Tensor) -> Tensor:
            if not len(words) or not parts:
                # A worker with an empty share of a batch still calls backward.
                return words.sum(1)[None, :, None].expand(len(prompts), -1, self.dim).clone()
            return torch.cat([part(words) for part in parts])

        return worded

    def phrasing(self, pieces: Sequence[str]) -> Callable[[Tensor], Tensor]:
        """As `wording`, for one prompt with a word between each two pieces: [B, words, token_dim] -> [B, dim]."""
        shown = " {class} ".join(pieces)
        ids, other = (self._ids(f" {word} ".join(pieces).strip(), shown) for word in self._stand_ins)
        places = [at for at, pair in enumerate(zip(ids, other, strict=False)) if pair[0] != pair[1]]
        if len(places) != len(pieces) - 1:
            raise InputError(f"The text tower cannot read several words in '{shown}'.")
        slots = torch.tensor(places, device=self.device)

        def worded(words: Tensor) -> Tensor:
            def insert(_module: nn.Module, _ids: object, tokens: Tensor) -> Tensor:
                return tokens.index_copy(1, slots, words.to(tokens.dtype))

            with self._tower.embedding.register_forward_hook(insert):
                return self._encode_alike([ids] * len(words))

        return worded

    def token_embedding(self, word: str) -> Tensor:
        """[token_dim]: the pseudo-word that means a real word of one token."""
        frame, ids = self._prompt("a ", ""), self._tower.tokenize(f"a {word}")
        if len(ids) != len(self._tower.tokenize("a")) + 1:
            raise InputError(f"'{word}' is not a single token of this text tower.")
        return self._tower.embedding.weight[ids[frame.slot]].clone()

    @cached_property
    def _stand_ins(self) -> list[str]:
        tokenize = self._tower.tokenize
        whole = [word for word in _STAND_INS if len(tokenize(f"{word} {word}")) == len(tokenize("")) + 2]
        if len(whole) < 2:
            raise InputError("This text tower has no whole-word tokens for a pseudo-word.", "encoders.text")
        return whole[:2]

    def _ids(self, text: str, shown: str | None = None) -> list[int]:
        tower = self._tower
        ids = tower.tokenize(text)
        if len(ids) > tower.max_length:
            shown = shown or text
            shown = shown if len(shown) <= 100 else f"{shown[:100]}..."
            raise InputError(
                f"'{shown}' is longer than the {tower.max_length} tokens that the text tower reads. "
                "Shorten the prompt or the class name."
            )
        return ids + [tower.pad_id] * (tower.max_length - len(ids)) if tower.padding == "read" else ids

    def _prompt(self, before: str, after: str) -> Prompt:
        """Find the slot as the one token that differs when two real words stand in it.

        No new token is added, as CLIP would pool at it, and the rest is tokenised in its context.
        """
        words, shown = self._stand_ins, f"{before}{{class}}{after}"
        whole_words = set(self._tower.tokenize(f"{words[0]} {words[0]}"))
        for left, right in (("", ""), (" ", ""), ("", " "), (" ", " ")):
            if (before + left)[-1:].isalnum() or (right + after)[:1].isalnum():
                continue
            ids, other = (self._ids(f"{before}{left}{word}{right}{after}", shown) for word in words)
            differing = [at for at, pair in enumerate(zip(ids, other, strict=False)) if pair[0] != pair[1]]
            if len(differing) == 1 and ids[slot := differing[0]] in whole_words:
                stack = self._tower.stack
                unread = stack and stack.causal and stack.pool_at and stack.pool_at(ids) < slot
                if not unread:
                    return Prompt(ids, slot)
        raise InputError(f"The text tower cannot read a word between '{before}' and '{after}'.")

    def _pool_at(self, ids: list[int]) -> int | None:
        return self._stack.pool_at(ids) if self._stack and self._stack.pool_at else None

    def _encode_alike(self, rows: list[list[int]]) -> Tensor:
        """Texts of one length and one pooled position."""
        stack = self._stack
        if stack is None:
            return self._tower.forward(*self._padded(rows))
        positions = torch.arange(len(rows[0]), device=self.device)
        x = stack.enter(self._tower.embedding(torch.tensor(rows, device=self.device)), positions)
        mask = additive(positions[:, None] >= positions) if stack.causal else None
        at = self._pool_at(rows[0])
        return stack.finish(stack.run(x, mask, None if at is None else positions[at : at + 1]).mean(1))

    def _padded(self, rows: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Ids and mask as the library takes them, for texts of one length."""
        tower, length = self._tower, len(rows[0])
        extra = 0 if tower.padding == "masked" else tower.max_length - length
        ids = torch.tensor([row + [tower.pad_id] * extra for row in rows], device=self.device)
        return ids, torch.tensor([[1] * length + [0] * extra] * len(rows), device=self.device)

    def _stock_wording(self, ids: Tensor, mask: Tensor, slot: int, words: Tensor) -> Tensor:
        """[1, B, dim]. A hook puts the words in, since CLIP's and SigLIP's models take only ids."""

        def insert(_module: nn.Module, _ids: object, tokens: Tensor) -> Tensor:
            return torch.cat([tokens[:, :slot], words[:, None], tokens[:, slot + 1 :]], 1)

        with self._tower.embedding.register_forward_hook(insert):
            return self._tower.forward(ids.repeat(len(words), 1), mask.repeat(len(words), 1))[None]
