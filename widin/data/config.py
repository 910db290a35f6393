"""The `data` section of a spec."""

import codecs
import os
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from widin.core.errors import InputError, suggest
from widin.core.settings import AddedLater, Settings, SpecPath, one_of
from widin.data.archives import on_disk
from widin.data.catalogue import CATALOGUE, locate
from widin.data.images import PixelRange

LAYOUTS = {
    "auto": ("levels", "imagenet_numbers", "images", "columns", "split_names", "multi_label"),
    "folders": ("levels", "imagenet_numbers"),
    "cub": ("paintings",),
    "lists": ("lists", "images"),
    "waterbirds": ("official_train",),
    "manifest": ("images", "columns", "split_names", "multi_label"),
    "parquet": ("levels", "columns", "split_names"),
    "imagenet_s": (),
    "digits": (),
}
"""Each with the keys that mean nothing to other layouts. Its code is the file of its name in `layouts`."""


class Columns(Settings):
    """A table's own names for its columns. Those left out are found by their names and contents."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    path: str | None = None
    label: str | list[str] | None = None
    """A list names one-hot columns."""
    domain: str | Literal[False] | None = None
    """`false` says that no column is the domain."""
    split: str | Literal[False] | None = None
    """`false` sets the data's own splits aside."""
    group: str | None = None
    """Images that share a value here, such as a patient's, stay in one split."""


class DataConfig(Settings):
    # YAML reads a domain called 2019, or a class called 7, as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    layout: Annotated[str, one_of(LAYOUTS, "layout")] = "auto"
    """How the images and their labels are stored."""
    root: SpecPath | None = None
    """The data's folder, a zip or tar file of it, or its table."""
    dataset: Annotated[str, one_of(CATALOGUE, "data set")] | None = None
    """A public set. It supplies defaults for the other keys, and `root` under $WIDIN_DATA."""
    source: str | list[str] | None = None
    """The domain to train on, or several. Optional where there is only one, or the layout has a natural one."""
    targets: list[str] | None = None
    """The domains to test on: by default all the others, and [] for none."""
    split_seed: int = Field(0, ge=0)
    val_fraction: float = Field(0.15, ge=0, lt=1)
    """The share of the source's training images held out, where there is no official validation split."""
    test_fraction: float = Field(0.15, ge=0, le=1)
    """Likewise for testing. 1, with `val_fraction: 0`, makes an evaluation-only set."""
    val_as_test: bool = False
    """Test on the official validation split, for sets whose test labels are secret."""
    class_names: dict[str, str] | SpecPath | None = None
    """Label -> the words that go into prompts, or a file of such pairs."""
    further_classes: list[str] = []
    """Labels that no image has, which a model must choose among too. For an evaluation-only set."""
    relabel: dict[str, str | None] = {}
    """Label -> the class that it joins, or null to leave its images out."""
    skip_unreadable: bool = False
    """Leave out missing and damaged images, and count them, rather than stop."""
    max_object_size: float | None = Field(None, gt=0, le=1)
    """Validate and test only on objects whose box covers at most this share of the image."""
    long_tail: float | None = Field(None, ge=1)
    """Thin the training split until its largest class is this many times its smallest."""
    pixel_range: PixelRange | None = None
    """The values that stand for black and white in files of more than 8 bits: [0, 4095] for 12-bit data."""
    zip_encoding: str | None = None
    """Of the names in a zip file that is not in UTF-8, such as `gbk`."""
    ignore: Annotated[list[str] | Literal["all"], AddedLater("all")] = []
    """Columns and files to pass over. `all` is whatever neither gives the labels nor is named as an image."""

    levels: list[Literal["domain", "split", "class", "any"]] | None = Field(None, min_length=1)
    """folders, parquet: what each level of folders under `root` is, where the guess will not do."""
    imagenet_numbers: bool = False
    """folders: the class folders are ImageNet's class numbers, 0 to 999."""
    lists: str | None = None
    """lists: their names under `root`, such as `{domain}_{split}.txt`."""
    images: SpecPath | None = None
    """lists, tables: the folder or archive that holds the images, if not `root`."""
    columns: Columns = Columns()
    multi_label: bool = False
    """Tables: an image may have several classes, and the model gives every one that is present."""
    split_names: dict[str, Literal["train", "val", "test"]] = {}
    """Tables: what the values of the split column mean, as in {0: train, 1: test}."""
    paintings: SpecPath | None = None
    """cub: the folder of CUB-200-Paintings, if it is not beside `root`."""
    official_train: bool = False
    """waterbirds: train on the official training split, which holds a few mismatched images."""

    @model_validator(mode="before")
    @classmethod
    def _start_from_the_catalogue(cls, given: Any) -> Any:
        if isinstance(given, dict) and (known := CATALOGUE.get(str(given.get("dataset")))):
            return {**known.options, **given}
        return given

    @field_validator("source")
    @classmethod
    def _one_is_no_list(cls, source: str | list[str] | None) -> str | list[str] | None:
        if source == []:
            raise ValueError("name at least one domain to train on")
        return source[0] if isinstance(source, list) and len(source) == 1 else source

    @field_validator("pixel_range")
    @classmethod
    def _rises(cls, pixel_range: PixelRange | None) -> PixelRange | None:
        if pixel_range and pixel_range[0] >= pixel_range[1]:
            raise ValueError("black must be below white, as in [0, 4095]")
        return pixel_range

    @field_validator("zip_encoding")
    @classmethod
    def _is_an_encoding(cls, name: str | None) -> str | None:
        try:
            "name".encode(name or "utf-8")
        except LookupError:
            raise ValueError(f"there is no encoding '{name}'. Examples are gbk, cp932 and cp850.") from None
        return name and codecs.lookup(name).name

    @field_validator("levels")
    @classmethod
    def _names_each_level_once(cls, levels: list[str] | None) -> list[str] | None:
        if levels and (twice := [name for name in levels if name != "any" and levels.count(name) > 1]):
            raise ValueError(f"only one level can be the {twice[0]}. Call the others 'any'.")
        return levels

    @model_validator(mode="after")
    def _leaves_training_images(self) -> Self:
        if self.val_fraction + self.test_fraction >= 1 and (self.test_fraction, self.val_fraction) != (1, 0):
            raise ValueError(
                "val_fraction and test_fraction leave nothing to train on. Lower them or, "
                "for an evaluation-only set, use test_fraction: 1 with val_fraction: 0."
            )
        if self.further_classes and not self.evaluation_only:
            raise InputError(
                "A class without images cannot be trained. Use test_fraction: 1 with val_fraction: 0.",
                "data.further_classes",
            )
        return self

    @model_validator(mode="after")
    def _has_no_key_of_another_layout(self) -> Self:
        for key in sorted({key for keys in LAYOUTS.values() for key in keys} - {*LAYOUTS[self.layout]}):
            if getattr(self, key) != DataConfig.model_fields[key].default:
                owners = " or ".join(name for name, keys in LAYOUTS.items() if key in keys)
                raise ValueError(f"'{key}' belongs to layout {owners}, and the layout is {self.layout}.")
        return self

    @property
    def sources(self) -> list[str]:
        return self.source if isinstance(self.source, list) else [self.source] if self.source else []

    @property
    def first_source(self) -> str | None:
        """What a layout recognises the domains by."""
        return next(iter(self.sources), None)

    @property
    def evaluation_only(self) -> bool:
        return self.test_fraction == 1

    def location(self) -> Path:
        """Where the data is on this machine, as an absolute path that exists. An archive is unpacked."""
        if self.root is not None:
            return self._existing(self.root, "data.root")
        if self.dataset is None:
            raise InputError("Say where the images are: set data.root or data.dataset.", key="data.root")
        return locate(self.dataset)

    def images_folder(self) -> Path | None:
        return self.images and self._existing(self.images, "data.images")

    def ignores(self, name: str) -> bool:
        """Whether `ignore` names a column, or a file by the end of its path."""
        own = f"/{name.casefold()}"
        return self.ignore != "all" and any(own.endswith(f"/{given.casefold()}") for given in self.ignore)

    def _existing(self, given: Path, key: str) -> Path:
        path = on_disk(Path(os.path.normpath(given.absolute())), self.zip_encoding)
        if not path.exists():
            siblings = sorted(sibling.name for sibling in path.parent.glob("[!.]*"))
            hint = f" {suggest(given.name, siblings)}" if siblings else ""
            raise InputError(f"{given} does not exist.{hint}", key=key)
        return path
