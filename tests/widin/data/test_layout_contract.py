"""What every layout promises: on tiny sets, and on the real sets' own index files."""

import json
import pickle
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support import datasets
from tests.support.datasets import make_dataset, make_folders, picture, save, stand_ins, write_lines
from widin.data import DataConfig, build_index, class_key
from widin.data.catalogue import CATALOGUE
from widin.data.config import LAYOUTS


@dataclass
class Case:
    config: dict
    classes: int
    images: dict
    """Domain -> how many images the index holds."""
    truth: object = staticmethod(lambda path: path.split("/")[-2])
    """Displayed path -> its label."""


def excerpt(source, destination, keep):
    """The lines whose class number is in `keep`, thinned, with their own line ends."""
    lines = [line for line in source.read_bytes().splitlines(True) if int(line.split()[-1]) in keep]
    lines = lines[:: 1 + len(lines) // 60]
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_bytes(b"".join(lines))
    paths = [line.decode().split()[0] for line in lines]
    stand_ins(destination.parent, paths)
    return paths


def folders(tmp, real):
    config = {"layout": "folders", "root": make_folders(tmp / "set"), "source": "photo"}
    return Case(config, 3, {"photo": 36, "sketch": 36})


def auto(tmp, real):
    """A table for each domain, in an archive."""
    labels = ("cat", "dog", "owl")
    for domain in ("photo", "sketch"):
        stand_ins(tmp / "set", [f"{domain}/{n}.ppm" for n in range(24)])
        write_lines(
            tmp / "set" / domain / "labels.csv", ["id,label", *(f"{n},{labels[n % 3]}" for n in range(24))]
        )
    config = {"root": Path(shutil.make_archive(tmp / "set", "zip", tmp, "set")), "source": "photo"}
    return Case(config, 3, {"photo": 24, "sketch": 24}, lambda path: labels[int(Path(path).stem) % 3])


def manifest(tmp, real):
    root = make_folders(tmp / "set")
    rows = [path.relative_to(root) for path in root.rglob("*.png")]
    write_lines(
        root / "manifest.csv", ["path,label,domain", *(f"{p},{p.parts[1]},{p.parts[0]}" for p in rows)]
    )
    return Case({"layout": "manifest", "root": root, "source": "photo"}, 3, {"photo": 36, "sketch": 36})


def parquet(tmp, real):
    classes = ["owl", "cat", "dog"]
    rows = [(picture(n % 3, domain, n), n % 3, domain) for domain in ("photo", "sketch") for n in range(24)]
    datasets.write_hub_parquet(tmp / "set/data/train-00000-of-00001.parquet", rows, classes)
    config = {"layout": "parquet", "root": tmp / "set", "source": "photo"}
    return Case(config, 3, {"photo": 24, "sketch": 24}, lambda path: classes[int(path.split("#")[1]) % 3])


def digits(tmp, real):
    return Case({"layout": "digits"}, 10, {"typeset": 400, "handwritten": 200, "on_photo": 200})


def real_cub(tmp, real):
    root = tmp / "CUB_200_2011"
    shutil.copytree(real() / "CUB_200_2011", root, ignore=shutil.ignore_patterns("images"))
    stand_ins(root / "images", (root / "images.txt").read_text().split()[1::2])
    numbers = {name[:3]: name for name in (root / "classes.txt").read_text().split()[1::2]}
    listed = (real() / "index/cub-painting/cub200_drawing.txt").read_text().splitlines()
    paths = [line.rpartition(" ")[0].removeprefix("/data/fgvc/") for line in listed]
    paths = [path for path in paths if path.split("/")[1][:3] in numbers]
    stand_ins(tmp, paths)
    images = {"photo": 595, "painting": len(paths)}
    return Case({"layout": "cub", "root": root}, 10, images, lambda path: numbers[path.split("/")[-2][:3]])


def real_domainnet_mini(tmp, real):
    images = Counter()
    for file in (real() / "index/domainnet-mini").iterdir():
        domain, split, _ = file.name.split("_")
        count = len(excerpt(file, tmp / "set" / file.name, {0, 19, 39}))
        images[domain] += count if domain == "sketch" or split == "test" else 0
    return Case({"layout": "lists", "root": tmp / "set", "source": "sketch"}, 3, images)


def real_imagenet_lt(tmp, real):
    folder = real() / "index/imagenet-lt"
    paths = excerpt(folder / "ImageNet_LT_val.txt", tmp / "set/ImageNet_LT_train.txt", {657, 744, 836, 837})
    config = {"dataset": "imagenet-lt", "root": tmp / "set", "class_names": folder / "classnames.txt"}
    return Case(config, 4, {"imagenet-lt": len(paths)})


def real_inaturalist(tmp, real):
    folder = real() / "index/inaturalist18"
    paths = excerpt(
        folder / "iNaturalist18_val.txt", tmp / "set/iNaturalist18_train.txt", range(0, 8142, 500)
    )
    shutil.copy(folder / "categories.json", tmp / "set")
    return Case({"layout": "lists", "root": tmp / "set"}, 17, {"iNaturalist18": len(paths)})


def real_waterbirds(tmp, real):
    header, *lines = (real() / "index/waterbirds/metadata.csv").read_text().splitlines()
    write_lines(tmp / "set/metadata.csv", [header, *lines[::50]])
    rows = [line.split(",")[1:5] for line in lines[::50]]
    stand_ins(tmp / "set", [row[0] for row in rows])
    images = {
        "matched": sum(y == place for _, y, _, place in rows),
        "mismatched": sum(y != place and split == "2" for _, y, split, place in rows),
    }
    truth = {path: ("landbird", "waterbird")[int(y)] for path, y, _, _ in rows}
    return Case({"layout": "waterbirds", "root": tmp / "set"}, 2, images, truth.get)


def real_imagenet_s(tmp, real):
    folder, root = real() / "index/imagenet-s", tmp / "ImageNetS919"
    categories = (folder / "ImageNetS_categories_im919.txt").read_text().split()
    ids = {categories[line - 1]: line for line in (1, 256, 919)}
    pairs = [line.split() for line in (folder / "ImageNetS_im919_validation.txt").read_text().splitlines()]
    pairs = [pair for pair in pairs if pair[0][:9] in ids]
    stand_ins(root / "validation", [image for image, _ in pairs])
    for _, mask in pairs:
        save(datasets.mask(ids[mask[:9]], (0, 0, 16, 8)), root / "validation-segmentation" / mask)
    shutil.copy(folder / "ImageNetS_categories_im919.txt", root)
    shutil.copy(real() / "index/imagenet-lt/classnames.txt", root)
    # Every mask covers an eighth, so a wrong id would lose images.
    return Case(
        {"layout": "imagenet_s", "root": root, "max_object_size": 0.125}, 3, {"imagenet-s": len(pairs)}
    )


CASES = [
    *(auto, folders, manifest, parquet, digits, real_cub, real_domainnet_mini),
    *(real_imagenet_lt, real_inaturalist, real_waterbirds, real_imagenet_s),
]


@pytest.fixture(scope="module", params=CASES, ids=lambda make: make.__name__)
def built(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layout")
    case = request.param(folder, lambda: request.getfixturevalue("real_data"))
    return case, build_index(DataConfig(**case.config)), folder


def parts(index):
    return [index.select(domain, split) for domain, splits in index.counts().items() for split in splits]


def test_every_image_is_there_once_with_its_label(built):
    case, index, _ = built
    assert {domain: sum(splits.values()) for domain, splits in index.counts().items()} == case.images
    assert len({class_key(name) for name in index.classes}) == len(index.names) == case.classes
    paths = [path for images in parts(index) for path in images.paths]
    assert len(set(paths)) == len(paths)
    for images in parts(index):
        assert [index.classes[label] for label in images.labels] == [case.truth(p) for p in images.paths]


def test_splits_share_no_image(built):
    _, index, _ = built
    splits = [set(index.select(index.source, split).digests) for split in ("train", "val", "test")]
    assert len(set().union(*splits)) == sum(map(len, splits))
    assert splits[2]
    assert bool(splits[0]) == bool(splits[1])
    assert all(list(index.counts()[target]) == ["test"] for target in index.targets)


def test_pictures_survive_pickling_taking_and_threads(built):
    _, index, _ = built
    images = index.select(index.source, "test")
    positions = [len(images) - 1, 0, 2, 1]
    copy = pickle.loads(pickle.dumps(images.take(positions).without_annotations()))
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(copy.__getitem__, range(4)))
    assert [(i.mode, i.tobytes()) for i in seen] == [("RGB", images[at].tobytes()) for at in positions]
    assert copy.fingerprint == images.take(positions).fingerprint != images.take(positions[::-1]).fingerprint
    assert (copy.boxes, copy.groups, copy.object_sizes, hasattr(copy, "labels")) == (None, None, None, False)
    assert all(file.is_absolute() and file.is_file() for file in copy.files())
    assert len(pickle.dumps(images.take([0]))) < len(pickle.dumps(images))


def test_the_source_is_the_same_elsewhere_and_without_targets(built, tmp_path):
    case, index, folder = built
    config = {**case.config, "targets": []}
    if "root" in config:
        (tmp_path / "mount").symlink_to(folder)
        config["root"] = tmp_path / "mount" / config["root"].name
    moved = build_index(DataConfig(**config))
    assert moved.fingerprints() == {index.source: index.fingerprints()[index.source]}


def test_the_cases_cover_every_layout():
    covered = {"auto", "folders", "manifest", "parquet", "digits", "cub", "lists", "waterbirds", "imagenet_s"}
    assert covered == set(LAYOUTS)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow) if name == "imagenet-v2" else name for name in CATALOGUE],
)
def test_a_catalogued_set_needs_only_its_name(name, tmp_path, monkeypatch):
    monkeypatch.setenv("WIDIN_DATA", str(tmp_path))
    make_dataset(name, tmp_path)
    sources = {"pacs": "photo", "office-home": "real_world", "domainnet": "real"}
    config = DataConfig(dataset=name, **({"source": sources[name]} if name in sources else {}))
    index = build_index(config)
    counts = index.counts()[index.source]
    assert counts["test"] > 0
    assert (counts["train"] > 0) == (counts["val"] > 0) == (not config.evaluation_only)
    assert not any(character.isdigit() or character == "_" for words in index.names for character in words)
    assert DataConfig(**json.loads(config.model_dump_json())) == config
