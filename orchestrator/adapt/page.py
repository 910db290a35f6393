"""The report of `adapt`."""

from torch import Tensor

from orchestrator.adapt.images import NewImages
from orchestrator.adapt.record import Outcome
from orchestrator.adapt.verdict import on_drift, shares_table, verdict
from orchestrator.report.exhibits import thumbnail
from orchestrator.report.rendering import render
from widin.adaptation.drift import typical_and_strangest
from widin.adaptation.pool import Pool

PICTURES, PICTURE_SIDE = 16, 160


def adapt_page(
    name: str, outcome: Outcome, images: NewImages, pool: Pool, logits: Tensor, classes: list[str]
) -> str:
    def tile(position: int) -> dict[str, str]:
        return {
            "picture": thumbnail(images.pictures, position, PICTURE_SIDE),
            "path": images.pictures.paths[position],
            "original": classes[int(pool.logits[position].argmax())],
            "adapted": classes[int(logits[position].argmax())],
        }

    typical, strangest = ([*map(tile, positions)] for positions in typical_and_strangest(pool, PICTURES))
    model, *trust = verdict(outcome)
    return render(
        "adapt.html",
        name=name,
        outcome=outcome,
        model=model,
        verdict=" ".join(trust),
        warnings=[],
        drift=on_drift(outcome.drift),
        shares=shares_table(outcome.drift),
        typical=typical,
        strangest=strangest,
    )
