"""From the trials to the winner: one list of weighted trials, which is a model like any that a spec writes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from orchestrator.compare.speed import speed_of
from orchestrator.errors import needed
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread, side_by_side
from orchestrator.spec.schema import Spec
from orchestrator.storage.records import TrialRecord, ranked
from orchestrator.storage.results import LeaderboardRow
from widin.core.settings import is_within
from widin.evaluation.mixing import moved_on_evidence, weigh
from widin.evaluation.selection import Validation
from widin.methods.ensemble import Ensemble
from widin.recipe.ensemble import EnsembleSettings, MemberSettings

Weighted = list[tuple[float, TrialRecord]]


@dataclass(frozen=True)
class Winner:
    trials: Weighted
    """The best trial of the best encoder comes first."""
    leaderboard: list[LeaderboardRow] = field(default_factory=list)

    def changes(self, spec: Spec) -> dict[str, Any]:
        """To the spec, by dotted key. Several trials are written as `members`."""
        (_, first), *others = self.trials
        undone = {key: spec.space.own[key] for key in first.params}
        members = [
            {
                "weight": round(weight * own.weight, 4),
                "changes": ({} if trial is first else undone | trial.params) | own.changes,
                "trial": trial.number,
            }
            for weight, trial in self.trials
            for own in spec.members or [MemberSettings(weight=1)]
        ]
        return first.params | ({"members": members} if others else {})

    def settings(self, spec: Spec) -> EnsembleSettings:
        return spec.ensemble.with_values(self.changes(spec))

    @property
    def further_encoders(self) -> Sequence[Mapping[str, Any]]:
        """The values of the best trial on each candidate but the first."""
        best = {trial.params.get("candidate"): trial.params for _, trial in reversed(self.trials)}
        return [*reversed(best.values())][1:]


def by_candidate(trials: list[TrialRecord]) -> dict[Any, list[TrialRecord]]:
    """The best come first."""
    groups = defaultdict(list)
    for trial in ranked(trials):
        groups[trial.params.get("candidate")].append(trial)
    return groups


def choose_winner(session: Session, trials: list[TrialRecord]) -> Winner:
    singles = [Winner(leading(session, some)) for some in by_candidate(trials).values()]
    if len(singles) == 1:
        return singles[0]
    with needed("Mixing the encoders", "The trials are kept."):
        return off_main_thread(lambda: _mixed(session, singles))


def leading(session: Session, trials: Sequence[TrialRecord]) -> Weighted:
    """The best trial and, where the spec averages, the next best on the same tower."""

    def tower_of(trial: TrialRecord) -> tuple[Any, ...]:
        lab = Ensemble(spec.ensemble.with_values(trial.params), session.task).labs[0]
        values = {
            key: value for key, value in {**spec.space.own, **trial.params}.items() if key != "align.mode"
        }
        return len(lab.tower.steps), *(
            item for item in values.items() if is_within(item[0], lab.tower.depends_on)
        )

    spec = session.plan.spec
    best = tower_of(trials[0])
    alike = [*islice((trial for trial in trials if tower_of(trial) == best), spec.search.average)]
    return [(1 / len(alike), trial) for trial in alike]


def _mixed(session: Session, singles: Sequence[Winner]) -> Winner:
    plan, spec, runner = session.plan, session.plan.spec, session.pipeline()
    ensembles = [Ensemble(single.settings(spec), session.task) for single in singles]
    # One after the other, and before all else, so that nothing disturbs the timing.
    speeds = [speed_of(session, ensemble.labs[0]) for ensemble in ensembles]
    judged = side_by_side(
        lambda ensemble: session.judge(ensemble.settings, session.pipeline(len(singles))), ensembles
    )
    prior = [spec.candidates[str(ensemble.settings.candidate)].prior for ensemble in ensembles]
    most = spec.search.max_encoders or len(singles)
    order = sorted(range(len(singles)), key=lambda at: -judged[at].objective)

    def mix(weights: Sequence[float]) -> Weighted:
        return [
            (weights[at] * share, trial) for at in order if weights[at] for share, trial in singles[at].trials
        ]

    def judge(weights: Sequence[float]) -> Validation:
        return session.judge(Winner(mix(weights)).settings(spec), runner)

    if plan.selection.folds:
        # Views do not count: they flatter a tower that was trained to ignore those very changes.
        alone = [found.earned for found in judged]
        weights = moved_on_evidence(prior, alone, most, lambda weights: judge(weights).earned)
        order.sort(key=lambda at: -weights[at])
    else:
        weights = weigh(
            runner,
            [(ensemble.labs[0], ensemble.fit(runner).members[0]) for ensemble in ensembles],
            plan.selection.unseen(plan.eval_sets),
            prior,
            costs=[speed.megabytes for speed in speeds],
            most=most,
            selection=plan.selection,
        )
    rows = [
        LeaderboardRow(
            name=str(ensembles[at].settings.candidate),
            encoder=ensembles[at].settings.encoders.image,
            objective=judged[at].objective,
            weight=weights[at],
            **speeds[at]._asdict(),
        )
        for at in order
    ]
    winner = Winner(mix(weights), rows)
    if len(kept := [row for row in rows if row.weight]) > 1:
        together = LeaderboardRow(
            name="the mix",
            encoder=None,
            objective=judge(weights).objective,
            weight=1,
            megabytes=sum(row.megabytes for row in kept),
            images_a_second=1 / sum(1 / row.images_a_second for row in kept),
        )
        winner.leaderboard.append(together)
    return winner
