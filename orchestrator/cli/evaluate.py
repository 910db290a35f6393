"""`evaluate`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Literal

import click
from platformdirs import user_cache_path
from rich.table import Table

from orchestrator.console.display import Display
from orchestrator.console.terminal import new_console, say, table
from orchestrator.report.tables import figure
from orchestrator.spec.document import Document
from orchestrator.spec.messages import located
from orchestrator.storage.models import loaded
from widin.core.errors import InputError
from widin.core.settings import validated
from widin.data import DataConfig, build_test_index
from widin.evaluation.against import Against
from widin.evaluation.presence import MultiLabelCard, multi_label_card
from widin.evaluation.scorecard import Accuracy, Scorecard, scorecard
from widin.model.classifier import Classifier

MOST_IN_A_MATRIX, MOST_ROWS, MISTAKES_SHOWN = 12, 30, 10
SEEN = "images that the model was trained or chosen on"


def evaluate(
    model: str,
    data: str,
    assignments: Sequence[str],
    against: str | None,
    as_json: bool,
    precision: Literal["fp32", "bf16"] | None,
) -> None:
    document = Document()
    for assignment in (f"data.root={data}", *assignments):
        document.set(assignment)
    if others := document.tree.keys() - {"data"}:
        raise InputError(f"evaluate reads only keys that begin with 'data.', and not {min(others)}.")
    document.origins["data.root"] = "DATA"
    with located(document):
        config = validated("data", DataConfig, document.tree["data"])
    with (
        Display(new_console(stderr=True)) as display,
        loaded(model, precision) as classifier,
        loaded(against, precision) if against else nullcontext() as other,
    ):
        if other:
            _check_comparable(classifier, other, config)
        pixel_range = config.pixel_range or classifier.opened.description.pixel_range
        config = config.model_copy(update={"pixel_range": pixel_range, "multi_label": classifier.multi_label})
        with located(document), display.counting("Reading the images") as advance:
            index = build_test_index(config, advance, user_cache_path("widin-orch") / "index")
        with display.counting(f"Classifying {len(index.table):,} images") as advance:
            card = (
                multi_label_card(classifier, index, advance)
                if classifier.multi_label
                else scorecard(classifier, index, advance, other)
            )
    if as_json:
        click.echo(card.model_dump_json(indent=1))
        return
    say(*(f"Note: {note}" for note in card.notes), style="dim")
    if isinstance(card, MultiLabelCard):
        _print_multi_label(card)
    else:
        _print(card)
        if card.against:
            _print_against(card.against)


def _check_comparable(classifier: Classifier, other: Classifier, config: DataConfig) -> None:
    if classifier.multi_label or other.multi_label:
        raise InputError(
            "--against compares models that give one class an image. Evaluate these one at a time."
        )
    ranges = {model.opened.description.pixel_range for model in (classifier, other)}
    if len(ranges) > 1 and not config.pixel_range:
        raise InputError(
            "The two models read pixels in different ranges. Choose one with --set data.pixel_range."
        )


def _print_against(found: Against) -> None:
    low, high = found.interval
    verdict = (
        "This model is better" if low > 0 else "The other is better" if high < 0 else "That may be chance"
    )
    say(
        f"\nAgainst the other model: {found.accuracy:.1f}% to its {found.other_accuracy:.1f}% "
        f"on {found.images:,} images, "
        f"{found.difference:+.1f} points (95% interval {low:+.1f} to {high:+.1f}). {verdict}.",
        style="bold",
    )
    say(f"It gains {found.gained:,} image(s) and loses {found.lost:,}.")
    moved = [
        [
            name,
            f"{part.images:,}",
            f"{part.accuracy:.1f}",
            f"{part.other_accuracy:.1f}",
            f"{part.difference:+.1f}",
        ]
        for name, part in found.classes.items()
        if part.difference
    ]
    if moved:
        shown = moved if len(moved) <= MOST_ROWS else moved[: MOST_ROWS // 2] + moved[-MOST_ROWS // 2 :]
        header = ["Class", "Images", "This model (%)", "The other (%)", "Difference"]
        new_console().print(table(header, shown, _part_of("Classes that lost and gained", len(moved))))
    if found.changed:
        rows = (
            [image.path, image.label, image.predicted, image.other_predicted]
            for image in found.changed[:MOST_ROWS]
        )
        title = _part_of("Images that changed", len(found.changed))
        new_console().print(table(["Image", "True class", "This model", "The other"], rows, title))


def _part_of(title: str, rows: int) -> str:
    return title if rows <= MOST_ROWS else f"{title}: {MOST_ROWS} of {rows:,} (--json gives all)"


def _print_multi_label(card: MultiLabelCard) -> None:
    say(f"Mean average precision: {card.mean_average_precision:.1f}% on {_images(card)}", style="bold")
    if card.seen and not card.only_seen:
        say(f"Apart: {card.seen.mean_average_precision:.1f}% on {card.seen.images:,} {SEEN}")
    say(f"Exactly the right classes: {card.exact:.1f}% of the images\n")
    rows = (
        [name, f"{row.images:,}", *map(figure, (row.average_precision, row.precision, row.recall))]
        for name, row in card.classes.items()
    )
    new_console().print(
        table(["Class", "Images", "Average precision (%)", "Precision (%)", "Recall (%)"], rows, "By class")
    )


def _print(card: Scorecard) -> None:
    say(
        f"Accuracy: {card.accuracy:.1f}% on {_images(card)} (95% interval {_span(card.interval)})",
        style="bold",
    )
    if card.seen and not card.only_seen:
        say(f"Apart: {card.seen.accuracy:.1f}% on {card.seen.images:,} {SEEN}")
    say(f"Balanced accuracy: {card.balanced_accuracy:.1f}% (95% interval {_span(card.balanced_interval)})")
    say(f"Calibration error: {card.calibration_error:.3f}, the mean gap between score and accuracy")
    if card.sure is not None:
        right = "" if card.sure_accuracy is None else f", and {card.sure_accuracy:.1f}% of those are right"
        say(f"Sure: {card.sure:.1f}% of the images{right}")
    by_domain = [_accuracies("Domain", card.domains)] if len(card.domains) > 1 else []
    by_class = _accuracies("Class", card.classes)
    for shown in (*by_domain, by_class, _confusion(card), _mistakes(card), _unknown(card)):
        if shown.rows:
            say("")
            new_console().print(shown)


def _images(card: Scorecard | MultiLabelCard) -> str:
    return f"{card.images:,} {SEEN if card.only_seen else 'new images' if card.seen else 'images'}"


def _span(interval: tuple[float, float]) -> str:
    return f"{interval[0]:.1f} to {interval[1]:.1f}"


def _accuracies(kind: str, parts: dict[str, Accuracy]) -> Table:
    names, title = list(parts), f"By {kind.lower()}"
    if len(names) > MOST_ROWS:
        names = sorted(names, key=lambda name: parts[name].accuracy)[:MOST_ROWS]
        title += f": the worst {MOST_ROWS} of {len(parts):,} (--json gives all)"
    rows = (
        [name, f"{parts[name].images:,}", f"{parts[name].accuracy:.1f}", _span(parts[name].interval)]
        for name in names
    )
    return table([kind, "Images", "Accuracy (%)", "95% interval"], rows, title)


def _confusion(card: Scorecard) -> Table:
    cells = card.confusion
    names = list(dict.fromkeys([*cells, *(name for row in cells.values() for name in row)]))
    if len(names) <= MOST_IN_A_MATRIX:
        rows = ([truth, *(f"{row.get(name, 0):,}" for name in names)] for truth, row in cells.items())
        return table(["True \\ predicted", *names], rows, "Confusion matrix")
    pairs = [(truth, name, n) for truth, row in cells.items() for name, n in row.items() if name != truth]
    commonest = [[truth, name, f"{n:,}"] for truth, name, n in sorted(pairs, key=lambda pair: -pair[2])]
    title = "Commonest confusions (--json gives the matrix)"
    return table(["True class", "Taken for", "Images"], commonest[:MISTAKES_SHOWN], title)


def _mistakes(card: Scorecard) -> Table:
    rows = [
        [row.path, row.label, row.predicted, f"{row.score:.3f}"] for row in card.mistakes[:MISTAKES_SHOWN]
    ]
    return table(["Image", "True class", "Taken for", "Score"], rows, "Worst mistakes")


def _unknown(card: Scorecard) -> Table:
    rows = [
        [name, f"{row.images:,}", next(iter(row.predicted)), "" if row.sure is None else f"{row.sure:.0f}"]
        for name, row in card.unknown_classes.items()
    ]
    images = sum(row.images for row in card.unknown_classes.values())
    title = f"Not counted above: {images:,} images of {len(rows):,} class(es) that the model lacks"
    return table(["Class", "Images", "Most often taken for", "Sure (%)"], rows[:MOST_ROWS], title)
