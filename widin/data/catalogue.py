"""The public data sets: where each comes from, where it is kept, and how it is laid out."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from widin.core.errors import InputError
from widin.data.files import is_clutter, walk


@dataclass(frozen=True)
class Part:
    """One file to download. An archive's folder `inside`, or else the file itself, becomes `to`.

    A Parquet file counts as an archive of domain and class folders.
    """

    url: str
    to: str
    inside: str | None = None
    checksum: str | None = None


@dataclass(frozen=True)
class Dataset:
    title: str
    folder: str
    options: Mapping[str, object]
    """Defaults for the spec's `data` section."""
    parts: tuple[Part, ...] = ()
    by_hand: str = ""
    """For a set with no public address: what to fetch. `{root}` stands for its folder."""
    needs: tuple[str, ...] = ()

    def missing(self, root: Path) -> list[str]:
        """What `root` lacks. "." is the whole set, whatever else lies there."""
        wanted = [name for name in (*self.needs, *(part.to for part in self.parts)) if name != "."]
        if not wanted:  # class folders, under any names
            return [] if root.is_dir() and any("/" in path for path in walk(root)) else ["."]
        lacking = [name for name in wanted if not _is_there(root / name)]
        return ["."] if lacking == wanted else lacking


def _is_there(path: Path) -> bool:
    return path.is_file() or any(not is_clutter(child.name) for child in path.glob("*"))


def _domainnet(domains: tuple[str, ...], lists_at: str, suffix: str) -> tuple[Part, ...]:
    parts = []
    for domain in domains:
        cleaned = "groundtruth/" if domain in ("clipart", "painting") else ""
        parts.append(Part(f"{_DOMAINNET}/{cleaned}{domain}.zip", to=domain, inside=domain))
        names = [f"{domain}_{split}{suffix}.txt" for split in ("train", "test")]
        parts += [Part(f"{lists_at}/{name}", to=name) for name in names]
    return tuple(parts)


_DOMAINNET = "http://csr.bu.edu/ftp/visda/2019/multi-source"
_LADS = "https://raw.githubusercontent.com/lisadunlap/LADS/HEAD/data/domainnet_sentry_split"
_INATURALIST = "https://ml-inat-competition-datasets.s3.amazonaws.com/2018"
_WATERBIRDS = "waterbird_complete95_forest2water2"
_FOUR_DOMAINS = ("clipart", "painting", "real", "sketch")
_EVALUATION_ONLY = {"layout": "folders", "test_fraction": 1, "val_fraction": 0}

CATALOGUE: dict[str, Dataset] = {
    "cub": Dataset(
        "CUB-200-2011 (Wah et al. 2011)",
        "CUB_200_2011",
        {"layout": "cub"},
        parts=(
            Part(
                "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
                to=".",
                inside="CUB_200_2011",
                checksum="md5:97eceeb196236b17998738112f37df78",
            ),
        ),
        needs=("images", "images.txt", "classes.txt", "image_class_labels.txt", "train_test_split.txt"),
    ),
    "cub-paintings": Dataset(
        "CUB-200-Paintings (Wang et al. 2020)",
        "CUB-200-Painting",
        {"layout": "folders", "source": "painting"},
        by_hand="Fetch https://drive.google.com/file/d/1G327KsD93eyGTjMmByuVy9sk4tlEOyK3 in a browser, "
        "and unpack it so that its 200 class folders are in {root}.",
    ),
    "domainnet": Dataset(
        "DomainNet (Peng et al. 2019)",
        "domainnet",
        {"layout": "lists", "lists": "{domain}_{split}.txt"},
        parts=_domainnet((*_FOUR_DOMAINS, "infograph", "quickdraw"), f"{_DOMAINNET}/domainnet/txt", ""),
    ),
    "domainnet-mini": Dataset(
        "DomainNetMini (Tan et al. 2020)",
        "domainnet",
        {"layout": "lists", "lists": "{domain}_{split}_mini.txt", "source": "sketch"},
        parts=_domainnet(_FOUR_DOMAINS, _LADS, "_mini"),
    ),
    "waterbirds": Dataset(
        "Waterbirds (Sagawa et al. 2020)",
        "waterbirds",
        {"layout": "waterbirds"},
        parts=(Part(f"https://nlp.stanford.edu/data/dro/{_WATERBIRDS}.tar.gz", to=".", inside=_WATERBIRDS),),
        needs=("metadata.csv",),
    ),
    "imagenet-lt": Dataset(
        "ImageNet-LT (Liu et al. 2019)",
        "imagenet",
        {"layout": "lists", "lists": "ImageNet_LT_{split}.txt"},
        by_hand="Fetch ILSVRC2012 from https://image-net.org (it needs an account) and arrange it as "
        "{root}/train/<wnid>/ and {root}/val/<wnid>/. Put ImageNet_LT_train.txt, ImageNet_LT_val.txt and "
        "ImageNet_LT_test.txt, from https://github.com/zhmiao/OpenLongTailRecognition-OLTR, in {root}.",
        needs=("train", "val", "ImageNet_LT_train.txt", "ImageNet_LT_val.txt", "ImageNet_LT_test.txt"),
    ),
    "inaturalist18": Dataset(
        "iNaturalist 2018 (Van Horn et al. 2018)",
        "inaturalist18",
        {"layout": "lists", "val_as_test": True},
        parts=(
            *(
                Part(f"{_INATURALIST}/{name}.tar.gz", to=name, inside=name)
                for name in ("categories.json", "train2018.json", "val2018.json")
            ),
            Part(
                f"{_INATURALIST}/train_val2018.tar.gz",
                to="train_val2018",
                inside="train_val2018",
                checksum="md5:b1c6952ce38f31868cc50ea72d066cc3",
            ),
        ),
    ),
    "imagenet-s": Dataset(
        "ImageNet-S 919 (Gao et al. 2022)",
        "ImageNetS919",
        {"layout": "imagenet_s"},
        by_hand="Build it from ILSVRC2012 with the scripts at https://github.com/LUSSeg/ImageNet-S, so that "
        "{root} holds validation/ and validation-segmentation/ (and train/, for methods that train).",
        needs=("validation", "validation-segmentation"),
    ),
    "pacs": Dataset(
        "PACS (Li et al. 2017)",
        "pacs",
        {"layout": "folders"},
        parts=(
            Part(
                "https://huggingface.co/datasets/flwrlabs/pacs/resolve/main/data/train-00000-of-00001.parquet",
                to=".",
                inside=".",
                checksum="sha256:4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5",
            ),
        ),
    ),
    "office-home": Dataset(
        "Office-Home (Venkateswara et al. 2017)",
        "office-home",
        {"layout": "folders"},
        by_hand="Fetch the archive from https://www.hemanthdv.org/officeHomeDataset.html in a browser, and "
        "put its folders Art, Clipart, Product and Real World in {root}.",
    ),
    "imagenet": Dataset(
        "ImageNet (Russakovsky et al. 2015)",
        "imagenet",
        {**_EVALUATION_ONLY, "source": "imagenet", "val_as_test": True},
        by_hand="Fetch ILSVRC2012's validation images from https://image-net.org (it needs an account) and "
        "arrange them as {root}/val/<wnid>/.",
        needs=("val",),
    ),
    "imagenet-v2": Dataset(
        "ImageNetV2 (Recht et al. 2019)",
        "imagenet-v2",
        {**_EVALUATION_ONLY, "source": "imagenet-v2", "imagenet_numbers": True},
        by_hand="Fetch the matched-frequency archive from https://github.com/modestyachts/ImageNetV2, and "
        "put its folders 0 to 999 in {root}.",
    ),
    "stanford-dogs": Dataset(
        "Stanford Dogs (Khosla et al. 2011)",
        "stanford-dogs",
        {**_EVALUATION_ONLY, "source": "stanford-dogs"},
        by_hand="Fetch images.tar from http://vision.stanford.edu/aditya86/ImageNetDogs/, and put the "
        "class folders of its Images/ in {root}.",
    ),
    "imagenet-a": Dataset(
        "ImageNet-A (Hendrycks et al. 2021)",
        "imagenet-a",
        {**_EVALUATION_ONLY, "source": "imagenet-a"},
        by_hand="Fetch imagenet-a.tar from https://github.com/hendrycks/natural-adv-examples, and put its "
        "class folders in {root}.",
    ),
    "imagenet-r": Dataset(
        "ImageNet-R (Hendrycks et al. 2021)",
        "imagenet-r",
        {**_EVALUATION_ONLY, "source": "imagenet-r"},
        by_hand="Fetch imagenet-r.tar from https://github.com/hendrycks/imagenet-r, and put its class "
        "folders in {root}.",
    ),
}


def folder_of(name: str, data_folder: Path | None = None) -> Path:
    """Where a set belongs: under `data_folder`, else $WIDIN_DATA, else ./data."""
    parent = data_folder or Path(os.environ.get("WIDIN_DATA") or "data")
    expanded = Path(os.path.expanduser(parent))
    return Path(os.path.normpath(expanded.absolute())) / CATALOGUE[name].folder


def how_to_get(name: str, root: Path) -> str:
    dataset = CATALOGUE[name]
    return f"Run `widin-orch download {name}`." if dataset.parts else dataset.by_hand.format(root=root)


def locate(name: str) -> Path:
    """The folder of a set that is all there."""
    root = folder_of(name)
    if missing := CATALOGUE[name].missing(root):
        state = f"is not in {root}" if "." in missing else f"lacks {', '.join(missing)} in {root}"
        raise InputError(
            f"{CATALOGUE[name].title} {state}. {how_to_get(name, root)} "
            "To use a copy elsewhere, set data.root, or point WIDIN_DATA at the folder above it.",
            key="data.dataset",
        )
    return root
