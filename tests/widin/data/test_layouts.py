"""What is particular to each layout."""

import shutil
from collections import Counter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.datasets import (
    BIRDS,
    index_of,
    make_dataset,
    picture,
    save,
    write_hub_parquet,
    write_lines,
)
from widin.core.errors import InputError
from widin.data import DataConfig
from widin.data.layouts import listing_in


def described(index):
    return {r["path"]: (r["domain"], index.classes[r["label"]], r["split"]) for r in index.table.to_pylist()}


def write(root, *paths):
    for path in paths:
        save(picture("", "", path, size=4), root / path)


@pytest.mark.parametrize(
    "shape",
    ["{domain}/{split}/{label}", "{split}/{domain}/{label}", "kfold/{domain}/{split}/{label}/nested"],
)
def test_split_folders_are_kept(tmp_path, shape):
    for domain in ("photo", "sketch"):
        for split, count in {"Train": 4, "valid": 2, "test": 1}.items():
            for label in ("car", "train"):
                folder = shape.format(domain=domain, split=split, label=label)
                write(tmp_path, *(f"{folder}/{number}.png" for number in range(count)))
    index = index_of(tmp_path, source="photo")
    assert index.counts() == {"photo": {"train": 8, "val": 4, "test": 2}, "sketch": {"test": 2}}
    assert index.classes == ["car", "train"]


@pytest.mark.parametrize("above", ["", "images/"])
def test_class_folders_alone_are_one_domain(tmp_path, above):
    write(
        tmp_path, *(f"{above}{label}/{n}.png" for label in ("test", "train") for n in range(7)), "cover.png"
    )
    index = index_of(tmp_path, layout="folders")
    assert index.counts() == {"source": {"train": 10, "val": 2, "test": 2}}
    assert index.classes == ["test", "train"]
    assert index.notes == ["Images in no class folder were left out: cover.png."]


def test_a_stranger_among_split_folders_is_named(tmp_path):
    write(tmp_path, *(f"{top}/{label}/0.png" for top in ("train", "test", "extra") for label in "ab"))
    with pytest.raises(InputError, match="images in extra"):
        index_of(tmp_path)


def test_cub_boxes_are_clipped_and_measured(tmp_path):
    test = index_of(make_dataset("cub", tmp_path), layout="cub").select("photo", "test")
    found = {(*box, size) for box, size in zip(test.boxes, test.object_sizes, strict=True)}
    assert found == {(4, 6, 16, 16, 120 / 1024), (2, 2, 32, 26, 720 / 1024)}


def test_small_objects_change_neither_training_nor_any_split(tmp_path):
    root = make_dataset("cub", tmp_path)
    make_dataset("cub-paintings", tmp_path)
    whole, small = index_of(root, layout="cub"), index_of(root, layout="cub", max_object_size=0.2)
    assert small.select("photo", "train").digests == whole.select("photo", "train").digests
    assert described(small).items() < described(whole).items()
    assert list(small.select("photo", "test").object_sizes) == [120 / 1024] * 6
    assert small.counts()["painting"] == {"test": 18}
    with pytest.raises(InputError, match="No test image"):
        index_of(root, layout="cub", max_object_size=0.01)


@pytest.mark.parametrize("name", ["CUB_200_Paintings/images", "cub200_drawing", "elsewhere"])
def test_paintings_are_found_and_matched_on_the_number(tmp_path, name):
    root = make_dataset("cub", tmp_path)
    assert index_of(root, layout="cub").targets == []
    with pytest.raises(InputError, match="CUB-200-Painting"):
        index_of(root, layout="cub", targets=["painting"])
    write(tmp_path, f"{name}/029.Americn_crow/a.png")
    index = index_of(root, layout="cub", paintings=tmp_path / name if name == "elsewhere" else None)
    assert described(index)[f"../{name}/029.Americn_crow/a.png"] == ("painting", BIRDS[2], "test")
    assert index.select("painting", "test")[0].size == (4, 4)


def test_imagenet_s_boxes_come_from_the_class_own_pixels(tmp_path):
    root = make_dataset("imagenet-s", tmp_path)
    test = index_of(root, layout="imagenet_s").select("imagenet-s", "test")
    assert Counter(map(tuple, test.boxes)) == {(4, 6, 16, 16): 9, (2, 2, 30, 26): 9}
    (root / "ImageNetS_categories_im919.txt").unlink()
    with pytest.raises(InputError, match="ids in its masks"):
        index_of(root, layout="imagenet_s")


def test_waterbirds_weights_are_the_published_group_sizes(real_data):
    listing = listing_in("waterbirds", DataConfig(root=real_data / "index/waterbirds"))
    sizes = {
        "landbird on land": 3498,
        "landbird on water": 184,
        "waterbird on land": 56,
        "waterbird on water": 1057,
    }
    assert listing.group_weights == {group: size / 4795 for group, size in sizes.items()}


def test_waterbirds_official_training_is_a_labelled_option(tmp_path):
    root = make_dataset("waterbirds", tmp_path)
    plain, official = (index_of(root, layout="waterbirds", official_train=flag) for flag in (False, True))
    assert set(plain.select("matched", "train").groups) == {"landbird on land", "waterbird on water"}
    assert len(set(official.select("matched", "train").groups)) == 4
    assert official.fingerprints()["mismatched"] == plain.fingerprints()["mismatched"]
    assert (plain.notes, "official training split" in official.notes[0]) == ([], True)


def test_lists_keep_their_numbering_and_a_target_is_matched_by_name(tmp_path):
    write(tmp_path, "a/zebra/x y.png", "a/ant/1.png", "b/Ant/1.png", "c/1.png")
    write_lines(tmp_path / "a_train.txt", ["\ufeffa\\zebra\\x y.png 0", "", "./a/ant/1.png\t1 "], "\r\n")
    write_lines(tmp_path / "b_test.txt", ["b/Ant/1.png 0"])
    write_lines(tmp_path / "c_test.txt", ["c/1.png;1"])
    index = index_of(tmp_path, layout="lists", source="a")
    assert index.classes == ["zebra", "ant"]
    assert [list(index.select(target, "test").labels) for target in "bc"] == [[1], [1]]
    write_lines(tmp_path / "c_test.txt", ["c/1.png 1", "c/1.png"])
    with pytest.raises(InputError, match=r"c_test.txt, line 2"):
        index_of(tmp_path, layout="lists", source="a")


def test_lists_and_images_may_lie_apart(tmp_path):
    write(tmp_path / "pictures", "1.png", "2.png")
    write_lines(tmp_path / "lists/all.lst", ["1.png 10", "2.png 9"])
    index = index_of(tmp_path / "lists", layout="lists", lists="all.lst", images=tmp_path / "pictures")
    assert index.classes == ["9", "10"]
    assert "data.class_names" in index.notes[-1]


CLEAN = "path,label,split\na/1.png,cat,train\na/2.png,dög,train\na/3.png,cat,test\n"
CODED = CLEAN.replace("train", "0").replace("test", "1")
ROWS = {
    "a/1.png": ("source", "cat", "train"),
    "a/2.png": ("source", "dög", "train"),
    "a/3.png": ("source", "cat", "test"),
}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,,\n"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "My pictures\n\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace("/", "\\").replace("test", "TEST"),
        CLEAN.replace("path,label,split", '" Path",LABEL ,Split').replace(",c", ", c"),
        CLEAN.replace("\n", ",,\n").rstrip() + "\n./a/1.png,Cat,train\na/._1.png,cat,train",
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, text):
    write(tmp_path, *ROWS)
    (tmp_path / "manifest.csv").write_bytes(text.encode())
    assert described(index_of(tmp_path, layout="manifest")) == ROWS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN.encode("cp1252"), "UTF-8"),
        (CLEAN.encode("utf-16-le"), "UTF-8"),
        (CLEAN.replace("label", "a,b").replace(",t", ",x,t").encode(), "data.columns.label=a"),
        (CLEAN.replace("split", "Label").encode(), "more than one column called 'label'"),
        (CLEAN.replace("test", "tset").encode(), "line 4: 'tset' is not a split. Did you mean 'test'"),
        (CLEAN.replace("a/2.png", "").encode(), "line 3: the path is empty"),
        (CLEAN.replace("dög", "dog,wild").encode(), "line 3: 4 cells"),
        (CLEAN.replace("dög", '"dog').encode(), "line 3: a double quote"),
        (CLEAN.replace("3.png", "1.png").encode(), "line 4: a/1.png is also listed"),
        (CODED.replace("split", "splits").encode(), "column 'splits' and none called 'split'"),
        (CODED.replace("split", "spilt").encode(), "data.columns.split=spilt"),
        (CODED.replace("split", "Domain name").encode(), "column 'Domain name' and none called 'domain'"),
        (b"path,label", "lists no images"),
    ],
)
def test_a_faulty_manifest_names_the_cause(tmp_path, content, cause):
    write(tmp_path, *ROWS)
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        index_of(tmp_path / "m.csv", layout="manifest")


def test_a_parquet_manifest(tmp_path):
    write(tmp_path, *ROWS)
    rows = [{"Path": path, "label": label, "split": split} for path, (_, label, split) in ROWS.items()]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "manifest.parquet")
    assert described(index_of(tmp_path, layout="manifest")) == ROWS


def test_an_embedded_image_costs_one_row_group(tmp_path, monkeypatch):
    rows = [(picture(n % 2, "", n), n % 2, "photo") for n in range(20)]
    write_hub_parquet(tmp_path / "a/validation-0.parquet", [*rows, (rows[0][0], -1, "photo")], ["b", "a"])
    index = index_of(tmp_path / "a", layout="parquet", val_as_test=True)
    assert index.classes == ["b", "a"]
    assert "Rows with no label were left out: 1." in index.notes

    shutil.copy(tmp_path / "a/validation-0.parquet", tmp_path / "copy")
    (tmp_path / "copy").replace(tmp_path / "a/validation-0.parquet")  # not yet in this process's memory
    groups, read = [], pq.ParquetFile.read_row_group
    monkeypatch.setattr(
        pq.ParquetFile, "read_row_group", lambda file, i, **keys: groups.append(i) or read(file, i, **keys)
    )
    images = index.select("photo", "test")
    assert [images[n].tobytes() for n in (10, 14, 11)] == [rows[n][0].tobytes() for n in (10, 14, 11)]
    assert groups == [2]


def test_unused_columns_are_noted(tmp_path):
    write(tmp_path, "1.png", "2.png")
    write_lines(tmp_path / "m.csv", ["path,label,split,site", "1.png,a,train,x", "2.png,b,train,y"])
    notes = index_of(tmp_path / "m.csv", layout="manifest").notes
    assert notes == ["These columns are not used: site."]
    write_lines(
        tmp_path / "m.csv", ["path,label,split,domain,domain_id", "1.png,a,train,x,0", "2.png,b,train,x,0"]
    )
    assert index_of(tmp_path / "m.csv", layout="manifest").notes == ["These columns are not used: domain_id."]


def write_parquet(root, *paths, **columns):
    for path in paths:
        images = [{"bytes": b"P6 1 1 255\n" + bytes([len(path), n, 0])} for n in range(2)]
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table({"image": images, "label": ["a", "b"], **columns}), root / path)


@pytest.mark.parametrize("layout", ["manifest", "parquet"])
def test_a_near_miss_among_parquet_columns_is_refused(tmp_path, layout):
    write(tmp_path, "1.png", "2.png")
    write_parquet(tmp_path, "manifest.parquet", path=["1.png", "2.png"], Domains=["photo", "sketch"])
    with pytest.raises(InputError, match="column 'Domains' and none called 'domain'"):
        index_of(tmp_path, layout=layout, source="photo")


@pytest.mark.parametrize(
    "shape",
    [
        "{domain}/{split}-00000-of-00001.parquet",
        "data/{domain}/{split}/0000.parquet",
        "{split}/{domain}/0.parquet",
        "split={split}/domain={domain}/0.parquet",
        "{domain}_{split}/0.parquet",
        "data/{domain}_{split}-00000-of-00001-0a1b.parquet",
        "{split}/{domain}_1.parquet",
    ],
)
def test_a_parquet_path_gives_the_domain(tmp_path, shape):
    parts = [("photo", "train"), ("photo", "test"), ("sketch", "test")]
    files = {shape.format(domain=domain, split=split): (domain, split) for domain, split in parts}
    write_parquet(tmp_path, *files)
    index = index_of(tmp_path, layout="parquet", source="photo")
    assert {path: (domain, split) for path, (domain, _, split) in described(index).items()} == files


def test_parquet_folders_that_are_not_domains(tmp_path):
    def domains(**keys):
        return list(index_of(tmp_path, layout="parquet", **keys).counts())

    write_parquet(tmp_path, "one/a.parquet", "one/b.parquet", "one/test/a.parquet")
    assert (domains(), domains(source="photo")) == (["source"], ["photo"])
    write_parquet(tmp_path, "two/a.parquet")
    with pytest.raises(InputError, match=r"no domain 'photo'.*data.levels: \[any\]"):
        domains(source="photo")
    assert domains(source="photo", levels=["any"]) == ["photo"]
    assert domains(source="two", levels=["domain"]) == ["two", "one"]
    write_parquet(tmp_path, "loose.parquet")
    with pytest.raises(InputError, match=r"loose\.parquet has no domain column"):
        domains(source="one")


def test_parquet_columns_may_have_other_names(tmp_path):
    write_parquet(tmp_path, "a.parquet", kind=["y", "x"], part=[0, 1], patient=[7, 8])
    columns = {"label": "kind", "split": "part", "group": "patient"}
    index = index_of(tmp_path, columns=columns, split_names={"0": "train", "1": "test"})
    rows = index.table.select(["label", "split", "split_group"]).to_pydict()
    assert rows == {"label": [1, 0], "split": ["train", "test"], "split_group": ["7", "8"]}


def test_a_domain_column_outranks_the_folders(tmp_path):
    write_parquet(tmp_path, "one/a.parquet", "two/a.parquet", "a.parquet", domain=["photo", "photo"])
    assert list(index_of(tmp_path, layout="parquet").counts()) == ["photo"]


def write_lists(root, relabelled=0):
    """The sketches have a numbering of their own. The first photographs of cats are listed as dogs."""
    for domain, order in {"photo": ("cat", "dog", "owl"), "sketch": ("owl", "cat", "dog")}.items():
        numbers = {f"{domain}/{name}/{n}.png": at for at, name in enumerate(order) for n in range(5)}
        numbers |= {f"photo/cat/{n}.png": 1 for n in range(relabelled) if domain == "photo"}
        write(root, *numbers)
        write_lines(root / f"{domain}_train.txt", [f"{path} {number}" for path, number in numbers.items()])


def test_a_relabelled_line_changes_that_image_alone(tmp_path):
    write_lists(tmp_path, relabelled=1)
    index = index_of(tmp_path, layout="lists", source="photo")
    moved = {path: label for path, (_, label, _) in described(index).items() if label != path.split("/")[1]}
    assert (index.classes, moved) == (["cat", "dog", "owl"], {"photo/cat/0.png": "dog"})
    assert "another folder's class number, which decides their class: 1." in index.notes[0]


def test_numbers_are_never_matched_against_the_evidence_of_folders(tmp_path):
    write_lists(tmp_path, relabelled=4)
    with pytest.raises(InputError, match=r"'sketch' numbers its folders unlike the source.*owl is 0, not 2"):
        index_of(tmp_path, layout="lists", source="photo")
    assert index_of(tmp_path, layout="lists", source="photo", targets=[]).classes == ["0", "1", "2"]


def test_a_repeated_line_counts_once(tmp_path):
    write_lists(tmp_path)
    clean = index_of(tmp_path, layout="lists", source="photo")
    lines = (tmp_path / "photo_train.txt").read_text().splitlines()
    write_lines(tmp_path / "photo_train.txt", [*lines, "./photo/cat/0.png 0"])
    index = index_of(tmp_path, layout="lists", source="photo")
    assert index.fingerprints() == clean.fingerprints()
    assert index.notes == ["Lines of the lists that repeat another, and count once: 1."]
    write_lines(tmp_path / "photo_train.txt", [*lines, "photo/cat/0.png 1"])
    with pytest.raises(InputError, match=r"0\.png is listed as class 0 and as 1"):
        index_of(tmp_path, layout="lists", source="photo")


@pytest.mark.parametrize("pattern", ["{domain}_{split}*.txt", "{domain}_**.txt", "{domain}_*{split}.*"])
def test_a_star_in_the_lists_pattern(tmp_path, pattern):
    write_lists(tmp_path)
    starred, plain = (index_of(tmp_path, layout="lists", source="photo", lists=p) for p in (pattern, None))
    assert described(starred) == described(plain)


@pytest.mark.parametrize(
    "pattern",
    ["[{split}", "**/", "a\0/{split}", pytest.param("x" * 300, id="long"), "{Domain}_{split}.txt", "./"],
)
def test_an_odd_lists_pattern_is_an_input_error(tmp_path, pattern):
    write_lists(tmp_path)
    with pytest.raises(InputError) as caught:
        index_of(tmp_path, layout="lists", lists=pattern)
    assert caught.value.key == "data.lists"
