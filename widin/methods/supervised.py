"""An ImageNet classifier as it was published, with its outputs cut down to the data's classes."""

from collections.abc import Sequence

from widin.core.errors import InputError
from widin.core.graph import Node, later
from widin.core.stage import Context, Stage, Tensors
from widin.data import class_key
from widin.encoders import EncoderRef, load_classifier
from widin.fitting.lab import Lab
from widin.methods.base import Method
from widin.model.head import Head
from widin.model.layers import Layer


def imagenet_outputs(classes: Sequence[str], outputs: int) -> list[int]:
    """Each class's output, found by WordNet id or by a name that only one class has."""
    from timm.data.imagenet_info import ImageNetInfo, infer_imagenet_subset

    subset = infer_imagenet_subset({"num_classes": outputs})
    if subset is None:
        raise InputError(f"A classifier with {outputs} outputs is no ImageNet classifier.", "encoders.image")
    info = ImageNetInfo(subset)
    known: dict[str, set[int]] = {}
    for output, wordnet_id in enumerate(info.label_names()):
        for name in (wordnet_id, *info.label_name_to_description(wordnet_id).split(",")):
            known.setdefault(class_key(name), set()).add(output)
    found = [
        known.get(class_key(label.partition("-")[0])) or known.get(class_key(label), ()) for label in classes
    ]
    if unclear := [label for label, matches in zip(classes, found, strict=True) if len(matches) != 1]:
        raise InputError(
            f"These name no single ImageNet class: {', '.join(unclear[:20])}. "
            "Label them by WordNet id, such as n01440764.",
            "method",
        )
    return [min(matches) for matches in found]


def _cut(context: Context, image: EncoderRef, classes: Sequence[str]) -> Tensors:
    weight, bias = load_classifier(image)
    outputs = imagenet_outputs(classes, len(weight))
    return {"weight": weight[outputs], "bias": bias[outputs]}


PUBLISHED = Stage("supervised", 1, _cut, brief=True)


def _describe(lab: Lab, _: None) -> Node[Head]:
    image = later(lambda: lab.towers.image, reads=["encoders"])
    published = lab.step(PUBLISHED, image=image, classes=lab.task.classes)
    return later(lambda tensors: Head.of(Layer("linear", dict(tensors))), published)


def _check(lab: Lab) -> None:
    if lab.recipe.align.mode == "finetune":
        raise InputError("The method supervised uses its classifier as published.", "align.mode")
    if lab.towers.image.has_text or not lab.recipe.encoders.pretrained:
        raise InputError(
            f"{lab.recipe.encoders.image} has no trained classifier here, and supervised needs one. "
            "Use a supervised checkpoint such as timm:resnet50.a1_in1k.",
            "encoders.image",
        )


METHOD = Method("supervised", _describe, uses_text=False, training_images="none", check=_check)
