"""The best model that keeps to `search.max_model_mb` and `search.min_images_per_second`."""

import math
from collections.abc import Sequence

from orchestrator.compare.speed import Speed, speed_of
from orchestrator.compare.winner import Weighted, Winner, by_candidate, choose_winner, leading
from orchestrator.runtime.session import Session
from orchestrator.runtime.threads import off_main_thread
from orchestrator.storage.records import TrialRecord
from orchestrator.storage.results import Budget, PricedModel
from widin.core.errors import InputError
from widin.fitting.lab import Lab
from widin.methods.ensemble import Ensemble


class Limits:
    def __init__(self, session: Session) -> None:
        self.session, search = session, session.plan.spec.search
        self._most_mb, self._least_speed = search.max_model_mb, search.min_images_per_second
        self._speeds: dict[str, Speed] = {}

    def __str__(self) -> str:
        """Empty where the spec has none."""
        size, speed = self._most_mb, self._least_speed
        limits = [size and f"at most {size:g} MB", speed and f"at least {speed:g} images a second"]
        return " and ".join(limit for limit in limits if isinstance(limit, str))

    def allow(self, cost: Speed) -> bool:
        is_small = cost.megabytes <= (self._most_mb or math.inf)
        return is_small and cost.images_a_second >= (self._least_speed or 0)

    def of_towers(self, labs: Sequence[Lab]) -> Speed:
        """One lab for each tower."""
        towers = []
        for lab in labs:
            if (tower := lab.frozen_tower().fingerprint) not in self._speeds:
                self._speeds[tower] = speed_of(self.session, lab)
            towers.append(self._speeds[tower])
        cropping = labs[0].recipe.cropping
        passes = 1 + (cropping.crops_per_image if cropping.active else 0)
        seconds = passes * sum(1 / tower.images_a_second for tower in towers)
        return Speed(1 / seconds, sum(tower.megabytes for tower in towers))

    def of_model(self, winner: Winner) -> tuple[Speed, list[str]]:
        """With its encoders' names."""
        ensemble = Ensemble(winner.settings(self.session.plan.spec), self.session.task)
        runner = self.session.pipeline()
        model, labs = off_main_thread(lambda: (ensemble.fit(runner), ensemble.member_labs(runner)))
        speed, towers = self.of_towers(labs)
        heads = sum(tensor.nbytes for member in model.members for tensor in member.head.tensors().values())
        return Speed(speed, towers + heads / 1e6), [lab.recipe.encoders.image for lab in labs]

    def refusal(self, costs: Sequence[Speed]) -> InputError:
        smallest, fastest = min(cost.megabytes for cost in costs), max(cost.images_a_second for cost in costs)
        return InputError(
            f"No model here has {self}. The smallest has {smallest:,.2f} MB, and the fastest takes {fastest:,.1f} "
            "images a second. Change the limit and run the same command, or list a lighter encoder under candidates.",
            "search.max_model_mb"
            if smallest > (self._most_mb or math.inf)
            else "search.min_images_per_second",
        )


def require_a_tower_within_budget(session: Session) -> None:
    """Before any image is embedded."""
    if str(limits := Limits(session)):
        costs = [
            limits.of_towers(Ensemble(settings, session.task).labs[:1]) for settings in session.plan.variants
        ]
        if not any(map(limits.allow, costs)):
            raise limits.refusal(costs)


def winner_within_budget(session: Session, trials: list[TrialRecord]) -> tuple[Winner, Budget | None]:
    best = choose_winner(session, trials)
    if not str(limits := Limits(session)):
        return best, None
    fits = limits.allow(limits.of_model(best)[0])
    chosen = best if fits else choose_winner(session, _affordable(limits, best, trials))
    return chosen, Budget(limits=str(limits), within=_priced(limits, chosen), without=_priced(limits, best))


def _affordable(limits: Limits, best: Winner, trials: list[TrialRecord]) -> list[TrialRecord]:
    """Each candidate adds its best trials that still fit, the one with the most weight first.

    The weight is a safer guide than the objective: the encoder that is best on the source can be the worst elsewhere.
    """
    weights = {row.name: row.weight for row in best.leaderboard if row.encoder}
    kept: Weighted = []
    costs = []
    for _, own in sorted(by_candidate(trials).items(), key=lambda item: -weights.get(str(item[0]), 0)):
        for start in range(len(own)):
            more = leading(limits.session, own[start:])
            costs.append(limits.of_model(Winner(kept + more))[0])
            if limits.allow(costs[-1]):
                kept += more
                break
    if not kept:
        raise limits.refusal(costs)
    return [trial for _, trial in kept]


def _priced(limits: Limits, winner: Winner) -> PricedModel:
    session, (cost, encoders) = limits.session, limits.of_model(winner)
    objective = winner.trials[0][1].objective
    if len(winner.trials) > 1:
        settings = winner.settings(session.plan.spec)
        objective = off_main_thread(lambda: session.judge(settings, session.pipeline())).objective
    return PricedModel(encoders=encoders, objective=objective, **cost._asdict())
