"""Tiny data sets that a model can learn, in the layouts that real ones have."""

import hashlib
import io
import json
import re
import shlex
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from ruamel.yaml import YAML

from widin.core.settings import assign
from widin.data import DataConfig, build_index
from widin.data.catalogue import folder_of

BIRDS = ("001.Black_footed_Albatross", "014.Indigo_Bunting", "029.American_Crow")
WNIDS = {"n01440764": "tench", "n01443537": "goldfish", "n01484850": "great white shark"}


def picture(label, domain, number, size=32, seed=0):
    """A noisy pattern: the class fixes its colour and blocks, and the domain its tint and contrast."""

    def random(*names):
        return np.random.default_rng([seed, *(zlib.crc32(str(name).encode()) for name in names)])

    look, style = random("class", label), random("domain", domain)
    blocks = 0.5 * look.random((4, 4, 3)) + 0.5 * look.random(3)
    cells = np.arange(size) * 4 // size
    pixels = (blocks[cells][:, cells] - 0.5) * style.uniform(0.7, 1.4) + style.uniform(0.4, 0.6, 3)
    own = random(label, domain, number)
    pixels = pixels + own.normal(0, 0.06, 3) + own.normal(0, 0.12, pixels.shape)
    return Image.fromarray((pixels.clip(0, 1) * 255).astype(np.uint8))


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def make_folders(
    root, domains=("photo", "sketch"), classes=("cat", "dog", "owl"), per_class=12, size=32, seed=0
):
    """Write <root>/<domain>/<class>/<number>.png."""
    for domain in domains:
        for label in classes:
            for number in range(per_class):
                save(picture(label, domain, number, size, seed), Path(root, domain, label, f"{number}.png"))
    return Path(root)


def write_lines(path, lines, end="\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("".join(f"{line}{end}" for line in lines).encode())
    return path


def write_hub_parquet(path, rows, classes, row_group_size=5):
    """`rows` are (image, class number, domain), stored as the Hugging Face hub stores them."""

    def cell(image):
        file = io.BytesIO()
        image.save(file, "PNG")
        return {"bytes": file.getvalue(), "path": None}

    table = pa.Table.from_pylist([{"image": cell(i), "label": n, "domain": d} for i, n, d in rows])
    features = {"image": {"_type": "Image"}, "label": {"names": list(classes), "_type": "ClassLabel"}}
    table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=row_group_size)
    return path


def make_dataset(name, data_folder):
    """Write a tiny copy of a catalogued set where `WIDIN_DATA=data_folder` finds it. Returns its root."""
    root = folder_of(name, Path(data_folder))
    _WRITERS[name](root)
    return root


def _images(root, folder, label, domain, numbers, suffix="jpg"):
    paths = [f"{folder}/{number}.{suffix}" for number in numbers]
    for number, path in zip(numbers, paths, strict=True):
        save(picture(label, domain, number), root / path)
    return paths


def _cub(root):
    rows = [
        (path, label, number)
        for label, bird in enumerate(BIRDS, 1)
        for number, path in enumerate(_images(root / "images", bird, bird, "photo", range(24)))
    ]
    files = {
        "classes.txt": BIRDS,
        "images.txt": [path for path, _, _ in rows],
        "image_class_labels.txt": [label for _, label, _ in rows],
        "train_test_split.txt": [int(number < 20) for _, _, number in rows],
        "bounding_boxes.txt": [("4.0 6.0 12.0 10.0", "2.0 2.0 40.0 24.0")[n % 2] for _, _, n in rows],
    }
    for file, values in files.items():
        write_lines(root / file, (f"{number} {value}" for number, value in enumerate(values, 1)))


def _class_folders(labels, domain):
    def write(root):
        for label in labels:
            _images(root, label, label, domain, range(6))

    return write


def _domainnet(domains, suffix, end):
    def write(root):
        for domain in domains:
            for split, numbers in {"train": range(10), "test": range(10, 14)}.items():
                lines = [
                    f"{path} {label}"
                    for label, name in enumerate(("airplane", "The_Eiffel_Tower", "train"))
                    for path in _images(root, f"{domain}/{name}", name, domain, numbers)
                ]
                write_lines(root / f"{domain}_{split}{suffix}.txt", lines, end)

    return write


def _waterbirds(root):
    rows = []
    for y, species in enumerate((BIRDS[2], BIRDS[0])):
        for place in (0, 1):
            for split, count in enumerate((14 - 4 * y if y == place else 2, 4, 4)):
                numbers = range(100 * place + 20 * split, 100 * place + 20 * split + count)
                rows += [f"{path},{y},{split},{place}," for path in _images(root, species, y, place, numbers)]
    header = "img_id,img_filename,y,split,place,place_filename"
    write_lines(root / "metadata.csv", [header, *(f"{number},{row}" for number, row in enumerate(rows, 1))])


def _imagenet_names(root):
    # Without this file the names come from open_clip, whose import takes seconds.
    write_lines(root / "classnames.txt", (f"{wnid} {name}" for wnid, name in WNIDS.items()))


# Many-, medium- and few-shot: over 100 images, 20 to 100, and under 20.
_LONG_TAIL = (125, 30, 6)


def _imagenet(root):
    lines = {"train": [], "val": [], "test": []}
    for label, (wnid, size) in enumerate(zip(WNIDS, _LONG_TAIL, strict=True)):
        parts = {
            "train": ("train", range(size)),
            "val": ("train", range(200, 204)),
            "test": ("val", range(300, 306)),
        }
        for split, (folder, numbers) in parts.items():
            paths = _images(root, f"{folder}/{wnid}", wnid, "photo", numbers, "JPEG")
            lines[split] += [f"{path} {label}" for path in paths]
    for split, listed in lines.items():
        write_lines(root / f"ImageNet_LT_{split}.txt", listed)
    _imagenet_names(root)


def _inaturalist(root):
    species = ("Hermodice carunculata", "Phragmatopoma californica", "Sabella spallanzanii")
    for split in ("train", "val"):
        rows = [
            (path, label)
            for label, size in enumerate(_LONG_TAIL)
            for path in _images(
                root,
                f"train_val2018/Animalia/{label}",
                label,
                "photo",
                range(size) if split == "train" else (200, 201, 202),
            )
        ]
        document = {
            "images": [{"id": number, "file_name": path} for number, (path, _) in enumerate(rows)],
            "annotations": [{"image_id": number, "category_id": n} for number, (_, n) in enumerate(rows)],
            "categories": [{"id": label, "name": str(label)} for label in range(len(species))],
        }
        (root / f"{split}2018.json").write_text(json.dumps(document))
    (root / "categories.json").write_text(
        json.dumps([{"id": n, "name": name} for n, name in enumerate(species)])
    )


def mask(identifier, box, size=32):
    """An ImageNet-S mask: the object, on "other", with a corner to ignore."""
    image = Image.new("RGB", (size, size))
    image.paste((1000 % 256, 1000 // 256, 0), (size - 1, size - 1, size, size))
    image.paste((identifier % 256, identifier // 256, 0), box)
    return image


def _imagenet_s(root):
    for identifier, wnid in enumerate(WNIDS, 1):
        _images(root, f"train/{wnid}", wnid, "photo", range(100, 120), "JPEG")
        _images(root, f"validation/{wnid}", wnid, "photo", range(6), "JPEG")
        for number in range(6):
            box = ((4, 6, 16, 16), (2, 2, 30, 26))[number % 2]
            save(mask(identifier, box), root / "validation-segmentation" / wnid / f"{number}.png")
    write_lines(root / "ImageNetS_categories_im919.txt", WNIDS)
    _imagenet_names(root)


def _imagenet_variant(labels, domain):
    def write(root):
        _class_folders(labels, domain)(root)
        _imagenet_names(root)

    return write


_FOUR_DOMAINS = ("clipart", "painting", "real", "sketch")
_WRITERS = {
    "cub": _cub,
    "cub-paintings": _class_folders(BIRDS, "painting"),
    "domainnet": _domainnet((*_FOUR_DOMAINS, "infograph", "quickdraw"), "", "\n"),
    "domainnet-mini": _domainnet(_FOUR_DOMAINS, "_mini", "\r\n"),
    "waterbirds": _waterbirds,
    "imagenet-lt": _imagenet,
    "inaturalist18": _inaturalist,
    "imagenet-s": _imagenet_s,
    "pacs": lambda root: make_folders(
        root, ("art_painting", "cartoon", "photo", "sketch"), ("dog", "elephant", "guitar")
    ),
    "office-home": lambda root: make_folders(
        root, ("Art", "Clipart", "Product", "Real World"), ("Alarm_Clock", "Backpack", "TV")
    ),
    "imagenet": _imagenet,
    "imagenet-v2": _imagenet_variant(("0", "1", "2"), "photo"),
    "stanford-dogs": _class_folders(
        ("n02085620-Chihuahua", "n02085782-Japanese_spaniel", "n02086240-Shih-Tzu"), "photo"
    ),
    "imagenet-a": _imagenet_variant(WNIDS, "adversarial"),
    "imagenet-r": _imagenet_variant(WNIDS, "rendition"),
}


def stand_ins(root, paths):
    """A distinct two-pixel image for each path."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(b"P6 2 1 255\n" + hashlib.sha256(path.encode()).digest()[:6])


def index_of(root, **keys):
    return build_index(DataConfig(root=root, **keys))


def column_of(index, name):
    """Path -> its cell in the index, with labels by name."""
    cells = index.table[name].to_pylist()
    cells = [index.classes[cell] for cell in cells] if name == "label" else cells
    return dict(zip(index.table["path"].to_pylist(), cells, strict=True))


def as_advised(root, message, **keys):
    """The index that the first `--set` in a message gives, as a shell and the spec reader would take it."""
    assignment = shlex.split(re.search(r"--set ('.*?'(?!\")|\S*[^\s.,])", message)[1])[0]
    key, _, text = assignment.partition("=")
    tree = {"root": root, **keys}
    assign(tree, key.removeprefix("data."), YAML(typ="safe", pure=True).load(text))
    return build_index(DataConfig(**tree))


def clinics(root, patients=40):
    """Three clinics. The first 24 patients went to a and b, and every fourth one to c. Returns the keys for `data`."""
    rows = {
        f"{clinic}/{patient}_{view}.ppm": f"{'xy'[patient // 4 % 2]},{clinic},P{patient}"
        for clinic, seen in {"a": range(patients), "b": range(24), "c": range(0, patients + 16, 4)}.items()
        for patient in seen
        for view in range(2)
    }
    stand_ins(root, rows)
    write_lines(root / "t.csv", ["path,label,domain,patient", *map(",".join, rows.items())])
    return {"root": root / "t.csv", "source": ["a", "b"], "columns": {"group": "patient"}}
