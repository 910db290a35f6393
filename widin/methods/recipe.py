"""A recipe is every setting of one model. This module checks one, lists its steps and fits it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import TYPE_CHECKING

from pydantic import create_model, field_validator

from widin.core.errors import InputError
from widin.core.stage import Runner
from widin.fitting.blending import blend, on_one_scale, spreads_of
from widin.fitting.class_names import trust_in_names
from widin.fitting.lab import Lab, Rungs, Task
from widin.fitting.sections import BlendSettings, Sections
from widin.methods import METHODS, known_method, method_named
from widin.methods.base import ZERO_SHOT_KEYS, Step
from widin.methods.checks import check_head
from widin.model.head import Head
from widin.model.scoring import Member, Model
from widin.plugins.loading import LOADED, Plugin

if TYPE_CHECKING:
    _WithMethods = Sections
else:
    _WithMethods = create_model(
        "_WithMethods",
        __base__=Sections,
        **{name: (one.settings, one.settings()) for name, one in METHODS.items() if one.settings},
    )

DEFAULT_BASELINES = ("zero_shot", "linear_probe")
# What a baseline goes without, so that it is the plain method on whole images.
PLAIN = {"cropping": {}, "blend": {}, "members": [], "restyle.train_views": 0}
_FINETUNE_ONLY = ("micro_batch", "batch_norm", "augment", "precision")


class Recipe(_WithMethods):
    @field_validator("method")
    @classmethod
    def _known_method(cls, name: str) -> str:
        return known_method(name)

    @property
    def plugins_used(self) -> list[Plugin]:
        references = [self.method, *(term.function for term in self.loss.terms.values())]
        return [LOADED[one] for one in references if one in LOADED]

    @property
    def uses_text(self) -> bool:
        return method_named(self.method).uses_text or self.blend.zero_shot > 0

    @property
    def sharpness(self) -> float | None:
        """Of the attention between patches and texts, where the method has that."""
        given = method_named(self.method).sharpness
        return given(self.section(self.method)) if given else None

    @property
    def embeds_training_images(self) -> bool:
        all_of_them = method_named(self.method).training_images == "all"
        return all_of_them or self.align.mode != "none" or self.blend != BlendSettings() or bool(self.members)

    @property
    def averaged(self) -> list["Recipe"]:
        """The recipes whose heads are averaged, this one first."""
        return [self.with_values({"blend.average_with": []} | one) for one in ({}, *self.blend.average_with)]

    @property
    def mixed(self) -> list["Recipe"]:
        """The recipe of each of the model's members. Without `members`, that is this one alone."""
        return [self.with_values({**one.changes, "members": []}) for one in self.members] or [self]

    @property
    def parts(self) -> list["Recipe"]:
        """The recipe of every head in the model."""
        return [head for member in self.mixed for head in member.averaged]

    def shares_tower_with(self, other: "Recipe") -> bool:
        if self.sharpness or other.sharpness:
            attended_by = attrgetter("encoders", "sharpness", "prompts")
            return bool(attended_by(self) == attended_by(other))
        if "finetune" not in (self.align.mode, other.align.mode):
            return self.encoders == other.encoders
        tuned_by = attrgetter("encoders", "align", "uses_text", "seed")
        return bool(tuned_by(self) == tuned_by(other))

    def steps(self) -> list[Step]:
        """The chain of stages, up to the score."""
        align, method = self.align, method_named(self.method)
        tuning = align.mode == "finetune"
        align_keys = tuple(
            f"align.{name}" for name in type(align).model_fields if tuning or name not in _FINETUNE_ONLY
        )
        views = ("restyle.train_views", "restyle.train_families")
        steps = [Step("embed", ("candidate", "encoders", "align.mode", *views), heavy=True)]
        if tuning:
            steps.insert(
                0,
                Step(
                    "finetune",
                    ("candidate", "encoders", *align_keys),
                    align.workers,
                    "align",
                    heavy=True,
                    costly=True,
                ),
            )
        elif align.mode == "linear" and self.uses_text:
            steps.append(Step("align", align_keys, align.workers, "align"))
        own = method.steps(self, self.section(self.method))
        steps += [replace(step, keys=("method", *step.keys)) for step in own]
        blending = ("blend", *(ZERO_SHOT_KEYS if self.blend.zero_shot else ()))
        cropping = tuple(f"cropping.{key}" for key in self.cropping.keys_in_use)
        return [*steps, Step("score", blending + cropping)]

    def check(self, task: Task) -> None:
        """Raises InputError where this recipe cannot work with its encoders or its data."""
        check_head(self, task)
        for other in self.averaged if self.blend.average_with else ():
            if not self.shares_tower_with(other):
                raise InputError("Heads can be averaged only over one image tower.", "blend.average_with")
            other.check(task)
        for member in self.mixed if self.members else ():
            if member.cropping != self.cropping:
                raise InputError("Members share their cropping.", "members")
            member.check(task)

    def lab(self, task: Task, runner: Runner, rungs: Rungs | None = None) -> Lab:
        return Lab(self, task, runner, self.uses_text, rungs, self.sharpness)

    def zero_shot_share(self, lab: Lab) -> float:
        share = self.blend.zero_shot
        return share * trust_in_names(lab) if share and self.blend.check_names else share

    def model(self, lab: Lab, head: Head) -> Model:
        """What predicts with a head that was fitted in `lab`."""
        if share := self.zero_shot_share(lab):
            head = blend(lab, [(1 - share, head), (share, lab.zero_shot())])
        detector = lab.task.detectors[self.cropping.detector] if self.cropping.guide == "detector" else None
        return Model(
            lab.tower, head, lab.task.names, self.cropping, detector, multi_label=lab.task.multi_label
        )

    def fit(self, task: Task, runner: Runner, rungs: Rungs | None = None) -> Model:
        if self.members:
            return self._mix(task, runner, rungs and Rungs())
        lab, method = self.lab(task, runner, rungs), method_named(self.method)
        if self.blend.average_with:
            return _averaged(lab, [one.fit(task, runner, rungs and Rungs()) for one in self.averaged])
        fit = (task.multi_label and method.fit_multi_label) or method.fit
        return self.model(lab, fit(lab, self.section(self.method)))

    def _mix(self, task: Task, runner: Runner, rungs: Rungs | None) -> Model:
        models = [one.fit(task, runner, rungs) for one in self.mixed]
        spreads = [
            spreads_of(one.lab(task, runner), [model.head])[0]
            for one, model in zip(self.mixed, models, strict=True)
        ]
        total = sum(one.weight for one in self.members)
        heads = on_one_scale(
            [one.weight / total for one in self.members], [one.head for one in models], spreads
        )
        first, *others = (Member(model.tower, head) for model, head in zip(models, heads, strict=True))
        return replace(models[0], head=first.head, others=others)

    def representations(self, task: Task, runner: Runner, rungs: Rungs | None = None) -> dict[str, Head]:
        inside = method_named(self.method).representations
        return (
            inside(self.lab(task, runner, rungs), self.section(self.method))
            if inside and not task.multi_label
            else {}
        )


def matters_at_zero(key: str, read: Collection[str]) -> bool:
    """AdamW cancels the scale of a head's loss, but not a weight of 0. `read` are the keys that the steps read."""
    return key in ("loss.feature", "loss.classification") and "loss.feature_kind" in read


def _averaged(lab: Lab, models: Sequence[Model]) -> Model:
    return replace(models[0], head=blend(lab, [(1 / len(models), model.head) for model in models]))
