"""Which classes the winner takes for which, from the stored predictions."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from orchestrator.storage.results import Results, saved_answers

MOST_CLASSES = 16


@dataclass(frozen=True)
class Confusion:
    classes: list[str]
    counts: list[list[int]]
    """By true class and answer. Where classes are left out, a last column counts those answers."""
    left_out: int


def confusion(results: Results, predictions: pa.Table) -> Confusion | None:
    """On the targets, or else on the source. Of many classes, it keeps those that are confused most."""
    rows = saved_answers(predictions, results.targets or results.sources)
    if not len(rows) or results.measure != "accuracy":
        return None
    labels, answers, total = rows["label"].to_numpy(), rows["predicted"].to_numpy(), len(results.classes)
    wrong = labels != answers
    confused = np.bincount(np.concatenate([labels[wrong], answers[wrong]]), minlength=total)
    kept = np.sort(np.argsort(-confused, kind="stable")[:MOST_CLASSES])
    places = np.full(total, len(kept))
    places[kept] = range(len(kept))
    counts = np.zeros((len(kept) + 1, len(kept) + 1), int)
    np.add.at(counts, (places[labels], places[answers]), 1)
    shown = counts[:-1] if total > len(kept) else counts[:-1, :-1]
    return Confusion([results.classes[label] for label in kept], shown.tolist(), total - len(kept))
