"""What the search chose: the saved model in a sentence, and its settings."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.records import SweepRecord, TrialRecord, ranked
from orchestrator.storage.results import BEST, Results, SavedEncoder, SavedHead
from widin.recipe.encoders import KEYS


def members_in_settings(
    results: Results, record: SweepRecord | None, trials: Sequence[TrialRecord]
) -> list[SavedEncoder]:
    """Format 1 did not list the members."""
    best = results.methods[BEST]
    settings = (record.settings if record else {}) | best.settings
    heads: list[dict[str, Any]] = [{}, *settings.get("blend.average_with", [])]
    reported = {trial.number for trial in results.trials} - {results.best_trial}
    others = [trial for trial in ranked(list(trials)) if trial.number in reported]

    def described(changes: dict[str, Any]) -> SavedHead:
        alike = (other for other in others if changes and other.params.items() <= changes.items())
        if trial := next(alike, None):
            others.remove(trial)
        head = settings | {"method": best.method} | changes
        return SavedHead(
            trial=trial.number if trial else results.best_trial,
            kind=f"{head['method']} classifier",
            blended=bool(head.get("blend.zero_shot")),
        )

    encoder, tuned = settings.get("encoders.image", "its encoder"), settings.get("align.mode") == "finetune"
    return [SavedEncoder(encoder=encoder, fine_tuned=tuned, heads=[*map(described, heads)])]


def saved_trials(members: Sequence[SavedEncoder]) -> list[int]:
    """Those that the saved model is made of."""
    return list(dict.fromkeys(head.trial for member in members for head in member.heads))


def model_sentence(members: Sequence[SavedEncoder]) -> str:
    if len(members) == 1:
        return f"The saved model is {member_phrase(members[0])}."
    parts = [f"{_encoder_phrase(member)} ({member.weight:.0%})" for member in members]
    return f"The saved model mixes classifiers on {listed(parts)}."


def encoder_name(encoder: str) -> str:
    return without_credentials(encoder.removeprefix("hf:"))


def listed(names: Sequence[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def trials_named(numbers: Sequence[int]) -> str:
    distinct = list(dict.fromkeys(map(str, numbers)))
    return f"trial{'s' * (len(distinct) > 1)} {', '.join(distinct)}"


def searched_keys(record: SweepRecord) -> set[str]:
    """The settings that only the finished search settles."""
    spaces = {
        key.removeprefix("search.space.").rpartition(".")[0]
        for key in record.settings
        if key.startswith("search.space.")
    }
    keys = spaces | (set(KEYS.values()) if "candidate" in spaces else set())
    return record.settings.keys() & (keys and keys | {"blend.average_with", "members"})


def chosen_settings(record: SweepRecord, results: Results) -> dict[str, Any]:
    """The winner's values for the settings that the search settled."""
    params = next((trial.params for trial in results.trials if trial.number == results.best_trial), {})
    chosen = results.chosen or params | results.methods[BEST].settings
    own = {key: record.settings[key] for key in sorted(searched_keys(record))}
    return own | {key: value for key, value in chosen.items() if key in record.settings}


def member_phrase(member: SavedEncoder) -> str:
    heads = member.heads
    counts = Counter(head.kind for head in heads)
    kinds = listed([f"{count} {kind}s" if count > 1 else _a(kind) for kind, count in counts.items()])
    return (
        f"{'an average of ' * (len(heads) > 1)}{kinds} ({trials_named([head.trial for head in heads])}) "
        f"on {_encoder_phrase(member)}"
        + ", blended with zero-shot scores"
        * any(head.blended for head in heads)
    )


def _encoder_phrase(member: SavedEncoder) -> str:
    return "a fine-tuned " * member.fine_tuned + encoder_name(member.encoder)


def _a(noun: str) -> str:
    return f"{'an' if noun.startswith(('a', 'e', 'i', 'o', 'u', 'ML', 'LD')) else 'a'} {noun}"
