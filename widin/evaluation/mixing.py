"""Weighs the members of a mixed model on the images that a search may see."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from widin.core.graph import Computation
from widin.core.stage import Context, Runner, Stage, Tensors
from widin.evaluation.selection import Selection
from widin.evaluation.steadiness import agreement
from widin.fitting.blending import spread_of
from widin.fitting.lab import Lab
from widin.model.head import Head
from widin.model.scoring import EvalSet, Member
from widin.model.towers import embed

PULL = 4.0
"""The strength of the pull towards the prior, in images. A few dozen validation images are easily overfitted."""
LEAST_RETURN = 0.25
"""A member is dropped when its share of the weight is under this much of its share of the cost."""
MOST_ROWS = 512
"""Of each set."""
MOST_DOUBLINGS = 4
SATURATED = 0.97
"""A mix that gets this much of the source right stands. The few errors left say nothing of another domain."""
BEYOND_NOISE = 1.645
"""In standard errors: a one-sided test at 5%."""


def moved_on_evidence(
    prior: Sequence[float], alone: Sequence[Tensor], most: int, judge: Callable[[list[float]], Tensor]
) -> list[float]:
    """The prior weights, with the best member's doubled as seldom as leaves the mix within noise of the best one.

    `alone` and `judge` give what each held-out image adds to the accuracy, so that two are compared image by image.
    A small gain on the source is no reason to move: the member that is best there can be far the worst elsewhere.
    """
    best = max(range(len(alone)), key=lambda at: alone[at].sum().item())

    def doubled(times: int) -> list[float]:
        raised = [weight * 2 ** (times * (at == best)) for at, weight in enumerate(prior)]
        kept = sorted(range(len(raised)), key=raised.__getitem__, reverse=True)[:most]
        return [
            round(weight / sum(raised[at] for at in kept), 3) * (at in kept)
            for at, weight in enumerate(raised)
        ]

    mixes = [doubled(times) for times in range(MOST_DOUBLINGS + 1)]
    if (first := judge(mixes[0])).sum() >= SATURATED:
        return mixes[0]
    earned = [first, *map(judge, mixes[1:])]
    top = max([*earned, alone[best]], key=lambda found: found.sum().item())
    for mix, found in zip(mixes, earned, strict=True):
        if found.sum() >= SATURATED or not _clearly_better(top, found):
            return mix
    return mixes[-1]


def _clearly_better(first: Tensor, second: Tensor) -> bool:
    """McNemar's test. It takes one image off the lead, or it would trust a handful of them too much."""
    gains = first - second
    one_image = gains.abs().sum() / gains.count_nonzero().clamp(min=1)
    return bool(gains.sum() - one_image > BEYOND_NOISE * gains.norm())


def weigh(
    runner: Runner,
    members: Sequence[tuple[Lab, Member]],
    eval_sets: Mapping[str, EvalSet],
    prior: Sequence[float],
    costs: Sequence[float],
    most: int,
    selection: Selection,
) -> list[float]:
    """A weight for each member. They add up to 1, and at most `most` are above 0."""
    pictures = [[eval_set.pictures] for eval_set in eval_sets.values()]
    found = runner.run(
        WEIGH,
        heads=[
            Head.sum([(1 / Computation(runner)(spread_of(lab, member.head)), member.head)])
            for lab, member in members
        ],
        embeddings=[embed(runner, member.tower, *pictures) for _, member in members],
        labels=[eval_set.labels for eval_set in eval_sets.values()],
        given=prior,
        costs=costs,
        most=most,
        balanced=selection.rule.balanced,
        steady=selection.steady,
    )
    return [round(weight, 3) for weight in found["weights"].tolist()]


def signal_to_noise(looks: Tensor) -> Tensor:
    """A member's logits [S, N, C], plain and then in each style -> how much of them is the image, over the style.

    Weights in this proportion cancel the most noise. Unlike cross-entropy, it tells faultless members apart.
    """
    steadiness = torch.stack([agreement(looks[0], look) for look in looks[1:]]).mean().clamp(0.001, 0.999)
    return steadiness / (1 - steadiness)


def fit_weights(logits: Tensor, labels: Tensor, prior: Tensor, images: int, balanced: bool) -> Tensor:
    """[M, N, C] -> [M] the most probable weights, where the N rows are views of `images` distinct images."""
    raw = torch.zeros(len(logits), requires_grad=True)
    by_class = 1 / torch.bincount(labels, minlength=logits.shape[2]).clamp(min=1) if balanced else None
    optimizer = torch.optim.LBFGS([raw], max_iter=50, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimizer.zero_grad()
        misfit = images * F.cross_entropy(torch.einsum("m,mnc->nc", raw.exp(), logits), labels, by_class)
        # The last term keeps the logits' scale finite where every image is classified rightly.
        loss = misfit - PULL * raw.log_softmax(0) @ (prior / prior.sum()) + raw.logsumexp(0).square() / 2
        loss.backward()
        return loss

    optimizer.step(closure)
    return raw.detach().softmax(0)


def _weigh(
    context: Context,
    heads: Sequence[Head],
    embeddings: Sequence[Sequence[Tensors]],
    labels: Sequence[Tensor],
    given: Sequence[float],
    costs: Sequence[float],
    most: int,
    balanced: bool,
    steady: bool,
) -> Tensors:
    def sample(sets: Sequence[Tensor]) -> Tensor:
        return torch.cat([rows[:: -(-len(rows) // MOST_ROWS)] for rows in sets])

    def logits_of(head: Head, sets: Sequence[Tensors]) -> Tensor:
        x = sample([found["x"] for found in sets]) * sample([found["length"] for found in sets])
        return head.to(context.device)(x.to(context.device)).detach().cpu()

    logits, truth = torch.stack([*map(logits_of, heads, embeddings)]), sample(labels)
    prior = torch.tensor(given)
    if steady:
        prior *= torch.stack([*map(signal_to_noise, logits.unflatten(1, (len(labels), -1)))])
    kept = list(range(len(heads)))
    while True:
        weights = fit_weights(logits[kept], truth, prior[kept], len(truth) // len(labels), balanced)
        cost = torch.tensor(costs)[kept]
        returns = weights / (cost / cost.sum())
        if returns.min() >= LEAST_RETURN and len(kept) <= most:
            return {"weights": torch.zeros(len(heads)).index_put((torch.tensor(kept),), weights)}
        del kept[int((returns if returns.min() < LEAST_RETURN else weights).argmin())]


WEIGH = Stage("weigh", 1, _weigh, brief=True)
