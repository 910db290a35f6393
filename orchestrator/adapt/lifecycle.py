"""One round of `adapt`, from start to end. It reads the sweep, and writes only stages and the output folder."""

import torch
from torch import Tensor

from orchestrator.adapt.embedding import embed_new
from orchestrator.adapt.images import NewImages, read_images
from orchestrator.adapt.labels import AS_HELPFUL, AT_RANDOM, NO_CLASS, Labels, read_labels
from orchestrator.adapt.page import adapt_page
from orchestrator.adapt.questions import write_questions
from orchestrator.adapt.record import RECORD, Asked, Memory, Outcome, Record, open_output
from orchestrator.adapt.request import Request
from orchestrator.adapt.verdict import verdict
from orchestrator.console.display import Display
from orchestrator.report.verdicts import read_predictions, read_results
from orchestrator.storage.models import loaded, storing
from orchestrator.storage.place import Place
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import Results, saved_answers
from orchestrator.tracking.mirror import mirror_adaptation, notice_of
from widin.adaptation import pool as pools
from widin.adaptation.adapting import Adapted, adapt, check_adaptable, temperature_of
from widin.adaptation.asking import choose
from widin.adaptation.pool import Pool
from widin.core.errors import InputError
from widin.model.description import DESCRIPTION
from widin.model.folder import Opened, parts_listed, save
from widin.model.seen import marks_of


def run_adapt(request: Request, display: Display) -> Outcome:
    sweep, output = request.sweep, request.output
    results, memory, settings = read_results(sweep), open_output(output, sweep), request.table_settings()
    if notice := notice_of(request.tracking_uri, sweep.storage):
        display.say(notice)
    with loaded(str(sweep / "model"), request.precision) as classifier:
        opened, classes = classifier.opened, classifier.classes
        check_adaptable(opened)
        training, notes = _training_shares(sweep, results, request.shares is not None)
        with display.counting("Reading the images") as advance:
            images = read_images(request.images, opened.description.pixel_range, advance)
        given = read_labels(request.labels, images, classes, opened.description.names, settings)
        notes += [*images.notes, *given.notes, *_remember(memory, given, images, classes, request)]
        embedded = embed_new(sweep, opened, images.pictures, output, request.address, display)
        pool, digests = Pool.of(opened.model, temperature_of(opened), embedded), images.pictures.digests
        numbers = {name: at for at, name in enumerate(classes)} | {NO_CLASS: pools.NO_CLASS}
        labels = torch.tensor(
            [numbers.get(memory.labels.get(digest, ""), pools.UNLABELLED) for digest in digests]
        )
        chosen = torch.tensor([memory.picked.get(digest) == AS_HELPFUL for digest in digests])
        with display.counting(f"Adapting to {len(pool):,} images"):
            adapted = adapt(
                opened, pool, labels, chosen, training, request.shares is not None, request.accuracy
            )
        Record(memory=memory).write(output / RECORD)
        _save(
            adapted,
            opened,
            [digest for digest in digests if digest in memory.labels],
            output / "model",
            sweep.storage,
        )
    asked = _ask(request, memory, images, pool, adapted, classes, notes) if request.ask else None
    outcome = Outcome(
        **dict(adapted.findings),
        sweep=str(sweep.place),
        model=str(output / "model"),
        report=str(output / "report.html"),
        shares=request.shares,
        asked=asked,
        notes=notes,
    )
    Record(outcome=outcome, memory=memory).write(output / RECORD)
    (output / "report.html").write(adapt_page(results.name, outcome, images, pool, adapted.logits, classes))
    outcome.run, behind = mirror_adaptation(
        sweep, output, request.tracking_uri, " ".join(verdict(outcome)), outcome.figures(), outcome.settings()
    )
    outcome.notes += filter(None, [behind])
    return outcome


def _training_shares(sweep: SweepFolder, results: Results, relied_on: bool) -> tuple[Tensor, list[str]]:
    """Results of formats 1 to 3 lack the counts. The source's test split was drawn class by class, so it stands in."""
    counts, notes = torch.tensor(results.training_images).float(), []
    if not results.training_images:
        record, rows = sweep.record(), read_predictions(sweep)
        if relied_on and record and record.settings.get("data.long_tail"):
            raise InputError(
                "This sweep did not store its training shares. Run its command again to add them."
            )
        tested = saved_answers(rows, results.sources)
        counts = (
            torch.tensor(tested["label"].to_pylist(), dtype=torch.long)
            .bincount(minlength=len(results.classes))
            .float()
        )
        stand_in = "those of the source's test images" if len(tested) else "equal"
        notes.append(f"The sweep stores no training shares, so they are taken to be {stand_in}.")
    counts = counts.clamp(min=0.5)
    return counts / counts.sum(), notes


def _remember(
    memory: Memory, given: Labels, images: NewImages, classes: list[str], request: Request
) -> list[str]:
    """Adds this round's labels to those of the folder's earlier rounds. Gives notes on what is used, and what not."""
    here, notes = set(images.pictures.digests), []
    earlier = {digest: label for digest, label in memory.labels.items() if digest not in given.given}
    if foreign := {earlier[digest] for digest in here & earlier.keys()} - {*classes, NO_CLASS}:
        raise InputError(
            f"An earlier round in {request.output} has the label '{min(foreign)}', which is no class of this "
            "model. Give --output a new folder."
        )
    if used := len(here & earlier.keys()):
        notes.append(
            f"{used:,} label(s) of earlier rounds in this folder were used too. A new folder starts afresh."
        )
    if len(earlier) > used:
        notes.append(
            f"{len(earlier) - used:,} label(s) of earlier rounds are of other images, and were not used."
        )
    memory.labels |= given.given
    memory.picked |= given.picked
    memory.skipped = sorted({*memory.skipped, *given.blank} - memory.labels.keys())
    if own := len(here & memory.labels.keys() - memory.picked.keys()):
        notes.append(
            f"adapt did not ask for {own:,} of the labelled images. The accuracy and the cut hold only if those "
            "are a fair sample of the new images."
        )
    for questions in memory.questions:
        if questions.filled_in(request.output) and memory.labels.keys().isdisjoint(questions.images):
            table = request.output / questions.table
            notes.append(
                f"{table} has been changed, and none of its labels is used. To use them, add --labels {table}."
            )
    return notes


def _save(adapted: Adapted, opened: Opened, labelled: list[str], folder: Place, storage: Place) -> None:
    """The description goes last, so an earlier round's model stays until this one is whole."""
    original = opened.description
    about = {key: value for key, value in original.about.items() if key != "saved_model"}
    about["adapted"] = adapted.findings.model_dump(include={"images", "labels", "kept_original"})
    seen = opened.seen
    if labelled:
        seen = marks_of(labelled) if seen is None else torch.cat([seen, marks_of(labelled)])
    earlier = parts_listed((folder / DESCRIPTION).read()) if (folder / DESCRIPTION).exists() else set()
    with storing(folder, folder, storage) as draft:
        saved = save(
            adapted.model, original.classes, draft, about, original.pixel_range, adapted.calibration, seen
        )
    for part in folder.children():
        if part.name in earlier - {*saved.parts.values()}:
            part.remove()


def _ask(
    request: Request,
    memory: Memory,
    images: NewImages,
    pool: Pool,
    adapted: Adapted,
    classes: list[str],
    notes: list[str],
) -> Asked | None:
    assert request.ask
    in_hand = (digest for old in memory.questions if old.filled_in(request.output) for digest in old.images)
    seen, digests = {*memory.labels, *memory.skipped, *in_hand}, images.pictures.digests
    at_random, helpful = choose(
        pool, adapted.logits, torch.tensor([digest in seen for digest in digests]), request.ask
    )
    picked = dict.fromkeys(at_random, AT_RANDOM) | dict.fromkeys(helpful, AS_HELPFUL)
    if len(picked) < request.ask:
        notes.append(f"Only {len(picked):,} image(s) were left to ask for.")
    if not picked:
        return None
    new = write_questions(
        request.output, memory.questions, images, picked, adapted.logits.argmax(1).tolist(), classes
    )
    memory.questions = [*(old for old in memory.questions if old.table != new.table), new]
    memory.picked |= {digests[at]: why for at, why in picked.items()}
    return Asked(
        images=len(picked), table=str(request.output / new.table), page=str(request.output / new.page)
    )
