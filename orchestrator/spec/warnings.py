"""What a valid plan should still be warned of."""

from collections import defaultdict

from orchestrator.spec.plan import Plan
from orchestrator.storage.results import inflated
from widin.core.errors import suggest
from widin.core.settings import UNHASHED, is_within
from widin.evaluation.imbalance import class_extremes
from widin.fitting.class_names import read_alike
from widin.methods import method_of


def data_warnings(plan: Plan) -> list[str]:
    """These go at the top of the report."""
    texts = {lab.towers.text for ensemble in plan.ensembles for lab in ensemble.labs if lab.uses_text}
    alike = {text.name: read_alike(text, plan.task.names) for text in texts if text}
    leak = f"{plan.index.leaked:,} of its held-out images share a group or a file with an earlier split"
    confusable = (
        f"The text tower {name} reads these class names as the same tokens, so it cannot tell them apart: "
        f"{'; '.join(', '.join(group[:8]) for group in groups[:4])}. Word them with data.class_names."
        for name, groups in sorted(alike.items())
        if groups
    )
    return [*[inflated(leak)] * bool(plan.index.leaked), *_imbalance(plan), *confusable]


def _imbalance(plan: Plan) -> list[str]:
    if (extremes := class_extremes(plan.task.train)) is None:
        return []
    sizes = " and ".join(f"'{plan.index.classes[label]}' has {count:,}" for label, count in extremes)
    advice = (
        "so trials are chosen by balanced accuracy, in which every class counts the same."
        if plan.selection.rule.balanced
        else "so plain accuracy hides the rare ones. To choose by balanced accuracy, use --set search.balance=true."
    )
    return [f"The classes are imbalanced ({sizes} training images), {advice}"]


def spec_warnings(plan: Plan) -> list[str]:
    spec, domains = plan.spec, plan.index.domains
    warnings = [
        f"{key} is searched, but cannot change a result with these settings." for key in _idle_keys(plan)
    ]
    if spec.search.trials and plan.trials < spec.search.trials:
        warnings.append(f"The search space holds only {plan.trials} distinct trial(s).")
    left_out = defaultdict(list)
    for name in spec.compare.baselines or ():
        if name not in plan.rows:
            left_out[method_of(spec.ensemble.with_values({"method": name})).lacks(plan.task)].append(name)
    warnings += [f"With {lack}, these are left out: {', '.join(names)}." for lack, names in left_out.items()]
    if any(method_of(recipe).told_target for recipe in plan.recipes):
        warnings += [
            f"prompts.domains.{name} is unused: there is no such domain. {suggest(name, domains)}"
            for name in spec.prompts.domains
            if name not in domains
        ]
    names = [plugin.name for plugin in spec.loaded.values()]
    warnings += [
        f"plugins.{name} is unused: the spec names no such method. {suggest(name, names)}"
        for name in spec.plugins
        if name not in names
    ]
    read = {key for ensemble in plan.ensembles for key in ensemble.model.depends_on}
    terms = (f"loss.terms.{name}" for name in spec.loss.terms)
    warnings += [f"{key} is unused: no method here trains that stage." for key in terms if key not in read]
    return warnings + [plan.selection.explain()] * (spec.search.select == "oracle")


def _idle_keys(plan: Plan) -> list[str]:
    read = {key for ensemble in plan.searched for key in ensemble.model.depends_on}
    # AdamW cancels the scale of a head's loss, but not a weight of 0.
    matter_at_zero = ("loss.feature", "loss.classification") if "loss.feature_kind" in read else ()
    return [
        key
        for key, dimension in plan.spec.search.space.items()
        if not (is_within(key, read) or (key in matter_at_zero and 0 in (dimension.values or ())))
        or key.split(".")[-1] in UNHASHED
        or key not in plan.spec.space.point_with({key: dimension.samples[0]})
    ]
