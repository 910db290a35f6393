"""From the folds' results to the study's."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from statistics import fmean

import pyarrow as pa
import pyarrow.compute as pc

from orchestrator.errors import one_line
from orchestrator.report.choice import model_sentence
from orchestrator.report.verdicts import read_predictions, read_results, verdict
from orchestrator.spec.schema import Spec
from orchestrator.storage.credentials import without_credentials
from orchestrator.storage.records import SweepFolder
from orchestrator.storage.results import BEST, PREDICTIONS, MethodResult, Results, Spread
from orchestrator.storage.studies import FoldResult, StudyResults
from orchestrator.study.folds import Fold

Outcome = SweepFolder | Exception


def summarise(spec: Spec, folds: Sequence[Fold], outcomes: Mapping[str, Outcome]) -> StudyResults:
    assert spec.study.protocol is not None
    sweeps = {fold.name: sweep for fold in folds if isinstance(sweep := outcomes[fold.name], SweepFolder)}
    results = {name: read_results(sweep) for name, sweep in sweeps.items()}
    domains, first = list(dict.fromkeys(fold.domain for fold in folds)), next(iter(results.values()))
    failed = {fold.domain for fold in folds if fold.name not in results}
    methods = {}
    # A winner that mixes encoders brings baselines that other folds lack. Those stay in the fold's own report.
    for key in (key for key in first.methods if all(key in own.methods for own in results.values())):
        by_domain = {
            domain: [results[fold.name].methods[key] for fold in folds if fold.domain == domain]
            for domain in domains
            if domain not in failed
        }
        methods[key] = _row(key, [own.methods[key] for own in results.values()], by_domain, whole=not failed)

    def described(fold: Fold) -> FoldResult:
        result = partial(FoldResult, sweep=fold.name, domain=fold.domain, repeat=fold.repeat)
        if fold.name in sweeps:
            return result(state="complete", model=model_sentence(results[fold.name].members))
        error = outcomes[fold.name]
        return result(state="failed", error=without_credentials(one_line(str(error)) or type(error).__name__))

    if failed:
        sentence = (
            f"{len(folds) - len(results)} of {len(folds)} folds failed, so there is no average and no winner."
        )
    else:
        plain = {key: row.model_copy(update={"balanced": {}}) for key, row in methods.items()}
        changes = {"methods": plain, "targets": domains, "exact_copies": {}, "ranked_by": first.measure}
        sentence = verdict(first.model_copy(update=changes), _pooled_predictions(sweeps, results))
    return StudyResults(
        name=spec.name,
        protocol=spec.study.protocol,
        domains=domains,
        repeats=spec.study.repeats,
        selection=" or ".join(dict.fromkeys(own.selection for own in results.values())),
        selection_note=" ".join(dict.fromkeys(own.selection_note for own in results.values())),
        measure=first.measure,
        verdict=sentence,
        warnings=_gathered({name: _warnings(own) for name, own in results.items()}),
        notes=_gathered({name: own.notes for name, own in results.items()}),
        splits_moved=_splits_moved(folds, sweeps),
        folds=list(map(described, folds)),
        methods=methods,
        published=spec.published.rows if spec.published else {},
        published_in=spec.published.where if spec.published else None,
    )


def _gathered(by_fold: Mapping[str, Sequence[str]]) -> list[str]:
    """What every fold says is said once. The rest gets its fold's name."""
    everywhere = set.intersection(*map(set, by_fold.values()))
    said = (
        text if text in everywhere else f"{name}: {text}" for name, some in by_fold.items() for text in some
    )
    return list(dict.fromkeys(said))


def _splits_moved(folds: Sequence[Fold], sweeps: Mapping[str, SweepFolder]) -> bool:
    """Official splits stay as they are, whatever the seed."""
    records = ((fold.domain, sweeps[fold.name].record()) for fold in folds if fold.name in sweeps)
    splits = {(domain, *record.data.values()) for domain, record in records if record}
    return len(splits) > len({domain for domain, *_ in splits})


def _warnings(results: Results) -> list[str]:
    copies = sum(results.exact_copies.get(domain, 0) for domain in results.targets)
    return [
        *results.warnings,
        *([f"{copies:,} target images are exact copies of training images."] if copies else []),
    ]


def _row(
    key: str, every: Sequence[MethodResult], by_domain: Mapping[str, Sequence[MethodResult]], whole: bool
) -> MethodResult:
    cells = {domain: _pooled(rows) for domain, rows in by_domain.items()}
    labels, sources = list(dict.fromkeys(row.label for row in every)), [row.source for row in every]
    balanced = [row.balanced["target"].mean for row in every if "target" in row.balanced]
    return MethodResult(
        label="best (each fold's winner)" if key == BEST and len(labels) > 1 else " or ".join(labels),
        method=" or ".join(dict.fromkeys(row.method for row in every)),
        baseline=every[0].baseline,
        told_target=any(row.told_target for row in every),
        seeds=min((sum(row.seeds for row in rows) for rows in by_domain.values()), default=1),
        source=fmean(source or 0 for source in sources) if whole and None not in sources else None,
        source_std=None,
        target=fmean(cell.mean for cell in cells.values()) if whole else None,
        # The folds are trained apart, so their variances add.
        target_std=math.hypot(*(cell.std for cell in cells.values())) / len(cells) if whole else None,
        domains=cells,
        balanced={"target": Spread(mean=fmean(balanced), std=0)}
        if whole and len(balanced) == len(every)
        else {},
    )


def _pooled(repeats: Sequence[MethodResult]) -> Spread:
    """The mean and the sample standard deviation of all the repeats' seeds together."""
    groups = [(row.seeds, row.target or 0, row.target_std or 0) for row in repeats]
    runs = sum(seeds for seeds, _, _ in groups)
    mean = sum(seeds * own for seeds, own, _ in groups) / runs
    squares = sum((seeds - 1) * std**2 + seeds * (own - mean) ** 2 for seeds, own, std in groups)
    return Spread(mean=mean, std=math.sqrt(squares / (runs - 1)) if runs > 1 else 0)


def _pooled_predictions(sweeps: Mapping[str, SweepFolder], results: Mapping[str, Results]) -> pa.Table:
    """Every run that was tested on a domain counts as one more seed there, so each image is drawn only once."""
    runs: Counter[str] = Counter()
    sizes: dict[str, int] = {}
    parts = []
    for name, own in results.items():
        table = read_predictions(sweeps[name])
        for domain in own.targets:
            # A time limit can give folds different samples of a domain.
            if (
                not len(table)
                or sizes.setdefault(domain, own.counts[domain]["test"]) != own.counts[domain]["test"]
            ):
                return PREDICTIONS.empty_table()
            rows = table.filter(pc.field("domain") == domain)
            parts.append(rows.set_column(1, "seed", pc.add(rows["seed"], runs[domain])))
            runs[domain] += own.methods[BEST].seeds
    return pa.concat_tables(parts)
