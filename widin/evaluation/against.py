"""Two models' answers on the same labelled images."""

import pandas as pd
from pydantic import BaseModel

from widin.core.intervals import paired_interval


class Difference(BaseModel):
    images: int
    accuracy: float
    other_accuracy: float
    difference: float
    """In points, in the model's favour."""
    interval: tuple[float, float]
    """95%, over the choice of images."""
    gained: int
    lost: int
    """The images that only the model gets right, and only the other."""


class ChangedAnswer(BaseModel):
    path: str
    label: str
    predicted: str
    other_predicted: str


class Against(Difference):
    classes: dict[str, Difference]
    """From the greatest loss to the greatest gain."""
    changed: list[ChangedAnswer]
    """Every image on which the two disagree: those lost, then those gained, then those that both get wrong."""


def against(answers: pd.DataFrame) -> Against:
    """Its columns are `path`, `truth`, the model's `label` and the `other` one's."""
    answers = answers.assign(
        right=answers["label"] == answers["truth"], was_right=answers["other"] == answers["truth"]
    )
    classes = {name: _difference(rows) for name, rows in answers.groupby("truth")}
    changed = answers[answers["label"] != answers["other"]].sort_values(
        ["was_right", "right", "path"], ascending=[False, False, True]
    )
    return Against(
        **_difference(answers).model_dump(),
        classes=dict(sorted(classes.items(), key=lambda item: item[1].difference)),
        changed=[
            ChangedAnswer(path=row.path, label=row.truth, predicted=row.label, other_predicted=row.other)
            for row in changed.itertuples()
        ],
    )


def _difference(answers: pd.DataFrame) -> Difference:
    right, was_right = answers["right"], answers["was_right"]
    gained, lost = int((right & ~was_right).sum()), int((was_right & ~right).sum())
    return Difference(
        images=len(answers),
        accuracy=100 * right.mean(),
        other_accuracy=100 * was_right.mean(),
        difference=100 * (gained - lost) / len(answers),
        interval=paired_interval(gained, lost, len(answers)),
        gained=gained,
        lost=lost,
    )
