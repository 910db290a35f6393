"""Whether a recipe's method can work with its encoders and its data."""

from widin.core.errors import InputError
from widin.core.settings import flatten, is_within
from widin.fitting.lab import Lab, Task
from widin.methods import built_in, method_of
from widin.recipe.ensemble import EnsembleSettings
from widin.recipe.methods import METHODS
from widin.recipe.prompts import read_descriptions

SINGLE_LABEL = "This setting works only for images of one class, and data.multi_label is on."
_SINGLE_LABEL_KEYS = (
    *("candidates", "members", "cropping.guide", "cropping.augment", "blend.check_names", "prompts.combine"),
    *("widin", "loss.logit_adjustment", "loss.terms", "loss.instance_kind", "head.adapter", "head.workers"),
    *("projector.workers", "projector.precision", "projector.compile"),
)


def check_kind(settings: EnsembleSettings, task: Task) -> None:
    for component in settings.components:
        if method_of(component.recipe).describer(task.kind) is None:
            able = ", ".join(name for name in METHODS if built_in(name).describer(task.kind))
            raise InputError(
                f"The method {component.recipe.method} gives an image one class. "
                f"With data.multi_label, use one of: {able}.",
                "method",
            )
    if task.kind.exclusive:
        return
    if settings.align.mode == "finetune":
        raise InputError(SINGLE_LABEL, "align.mode")
    usual = flatten(EnsembleSettings(encoders=settings.encoders).model_dump())
    for key, value in flatten(settings.model_dump()).items():
        if is_within(key, _SINGLE_LABEL_KEYS) and value != usual.get(key):
            raise InputError(SINGLE_LABEL, key)


def check_recipe(lab: Lab, mixed: bool) -> None:
    """A head that is `mixed` with others needs training images, to find its scale."""
    recipe, task, method = lab.recipe, lab.task, method_of(lab.recipe)
    method.check(lab)
    if lab.uses_text and lab.towers.text is None:
        raise InputError(
            f"{recipe.encoders.image} has no text tower, and {recipe.method} needs one. Add one, such as "
            "'text: hf:sentence-transformers/all-MiniLM-L6-v2', with 'align: {mode: linear}'.",
            "encoders.text",
        )
    if lab.uses_text and not lab.towers.joint and recipe.align.mode == "none":
        raise InputError(
            "The image and text towers were trained apart, so their embeddings cannot be compared. "
            "Add 'align: {mode: linear}', or leave 'encoders.text' out and name a joint model.",
            "align.mode",
        )
    if not len(task.train) and (mixed or not method.training_images == recipe.align.mode == "none"):
        raise InputError(f"The data has no training images, and {recipe.method} needs some here.", "method")
    if method.told_target and not task.targets:
        raise InputError(f"The method {recipe.method} needs a target domain to name.", "data.targets")
    if method.several_sources and len(task.sources) < 2:
        raise InputError(f"The method {recipe.method} compares sources, so list several.", "data.source")
    if recipe.prompts.descriptions:
        read_descriptions(recipe.prompts.descriptions, task.classes, task.names)
