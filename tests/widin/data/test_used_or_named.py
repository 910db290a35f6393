"""Whatever could change a label, a split or whether a row counts is read, or stops the run by name."""

import json
import pickle
import shutil
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from tests.support.datasets import as_advised, column_of, index_of, stand_ins
from tests.widin.data.test_label_tables import plant, refusal, rows
from widin.core.errors import InputError
from widin.data import DataConfig, archives, build_test_index

NAMES = ("owl", "wren")
LABELS = {f"img/n{n}.jpg": NAMES[n % 2] for n in range(16)}
IN_FOLDERS = {f"c{n % 2}x/n{n}.jpg": NAMES[n % 2] for n in range(16)}


def divided(images):
    paths = list(images)
    return {"train": paths[:6], "val": paths[6:8], "test": paths[8:]}


def split_of(images):
    return {path: split for split, paths in divided(images).items() for path in paths}


def notes_of(index):
    return "\n".join(index.notes)


SPLIT_FILES = {
    "triples": lambda images: {
        "split_a.json": {
            split: [[path, NAMES.index(images[path]), images[path]] for path in paths]
            for split, paths in divided(images).items()
        }
    },
    "mappings": lambda images: {
        "parts.json": {
            split: {path: images[path] for path in paths} for split, paths in divided(images).items()
        }
    },
    "paths": lambda images: {"splits.json": divided(images)},
    "column": lambda images: {"parts.csv": rows("file,set", "{name},{label}", split_of(images))},
    "tables": lambda images: {
        f"{split}.csv": "\n".join(["file", *paths]) for split, paths in divided(images).items()
    },
    "lists": lambda images: {
        f"meta/{split}.txt": "\n".join(path.removesuffix(".jpg") for path in paths)
        for split, paths in divided(images).items()
    },
}


@pytest.mark.parametrize("form", SPLIT_FILES)
def test_splits_beside_class_folders_are_read(tmp_path, form):
    index = index_of(plant(tmp_path, SPLIT_FILES[form](IN_FOLDERS), [*IN_FOLDERS, "c0x/stray.jpg"]))
    assert column_of(index, "split") == split_of(IN_FOLDERS)
    assert "in none of the splits were left out: 1 (c0x/stray.jpg)" in notes_of(index)
    assert (index.names == list(NAMES)) == (form in ("triples", "mappings"))
    assert (
        index_of(tmp_path, ignore="all").fingerprints() == index_of(tmp_path, layout="folders").fingerprints()
    )


@pytest.mark.parametrize("form", SPLIT_FILES)
def test_splits_beside_a_table_of_labels_are_read(tmp_path, form):
    table = (
        {}
        if form in ("triples", "mappings")
        else {"labels.csv": rows("path,label", "{name},{label}", LABELS)}
    )
    plant(tmp_path, SPLIT_FILES[form](LABELS) | table, LABELS)
    for root in ["", *["labels.csv"] * (form in ("paths", "tables"))]:
        index = index_of(tmp_path / root)
        assert (column_of(index, "split"), column_of(index, "label")) == (split_of(LABELS), LABELS)


def test_a_split_file_one_folder_up_is_read(tmp_path):
    plant(tmp_path, SPLIT_FILES["triples"](IN_FOLDERS), [f"images/{path}" for path in IN_FOLDERS])
    assert column_of(index_of(tmp_path / "images"), "split") == split_of(IN_FOLDERS)


def test_splits_that_contradict_each_other_are_refused(tmp_path):
    first, second = (" 0\n".join(list(IN_FOLDERS)[start::4]) + " 0" for start in (0, 2))
    plant(
        tmp_path / "a",
        {"train1.txt": first, "test1.txt": second, "train2.txt": second, "test2.txt": first},
        IN_FOLDERS,
    )
    assert "Every training image is also held out" in refusal(tmp_path / "a")
    images = [f"{split}/{path}" for split in ("train", "test") for path in IN_FOLDERS]
    plant(tmp_path / "b", {"train.txt": "\n".join(images[:-8])}, images)
    assert "would train on images in a test folder" in refusal(tmp_path / "b")


@pytest.mark.parametrize("classes", [list(NAMES), dict(enumerate(NAMES)), {"owl": 0, "wren": 1}])
def test_a_json_files_class_list_names_its_numbers(tmp_path, classes):
    labels = {path: NAMES.index(label) for path, label in LABELS.items()}
    plant(tmp_path, {"labels.json": {"classes": classes, "labels": labels, "info": {"by": "us"}}}, LABELS)
    index = index_of(tmp_path)
    assert column_of(index, "label") == LABELS
    assert "These columns are not used: info." in index.notes
    plant(tmp_path, {"labels.json": {"classes": classes, "labels": labels | {"img/n0.jpg": 2}}}, LABELS)
    assert "label 2, which its list of classes lacks" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        (json.dumps({"labels": LABELS, "excluded": ["img/n0.jpg"]}), "'excluded', which is not read"),
        (json.dumps({"image": list(LABELS), "label": list(LABELS.values())[1:]}), "differ in length"),
        (json.dumps(LABELS)[:-1] + ', "img/n0.jpg": "wren"}', "'img/n0.jpg' is there twice"),
    ],
)
def test_no_part_of_a_json_file_is_dropped(tmp_path, document, cause):
    assert cause in refusal(plant(tmp_path, {"labels.json": document}, LABELS))


@pytest.mark.parametrize(
    ("column", "cell", "stops"),
    [
        ("weight", "{odd}", True),
        ("weight", "{n}.5", False),
        ("is_valid", "{odd}", True),
        ("exclude", "{odd}", True),
        ("exclude", "no", False),
        ("fold", "{odd}", True),
        ("corrected_label", "owl", True),
        ("old_label", "{label}", False),
        ("camera", "{odd}", False),
    ],
)
def test_an_unused_column_stops_the_run_if_it_may_matter_and_is_else_noted(tmp_path, column, cell, stops):
    plant(
        tmp_path, {"t.csv": rows(f"path,label,domain,{column}", "{name},{label},d," + cell, LABELS)}, LABELS
    )
    if stops:
        message = refusal(tmp_path)
        assert f"'{column}', which is not read" in message
        index = as_advised(tmp_path, message.partition("To go on")[2])
    else:
        index = index_of(tmp_path)
        assert f"These columns are not used: {column}." in index.notes
    assert column_of(index, "label") == LABELS


def test_a_parquet_set_gets_the_same_check_of_its_columns(tmp_path):
    images = [b"P6 1 1 255\n" + bytes([n] * 3) for n in range(8)]
    table = pa.table({"image": images, "label": [0.0, 1.0] * 4, "keep": [True] * 7 + [False]})
    pq.write_table(table, tmp_path / "set.parquet")
    assert len(as_advised(tmp_path, refusal(tmp_path)).table) == 8


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("exclude.txt", "img/n3.jpg"),
        ("bad_images.csv", "file\nimg/n3.jpg"),
        ("fixes.csv", "file,new_label\nimg/n3.jpg,owl"),
        ("corrections.csv", "file,to\nimg/n3.jpg,owl"),
        ("train_test_split.txt", "1 0\n2 1"),
        ("splits.mat", "MATLAB"),
        ("test.json", "{"),
    ],
)
def test_a_file_beside_the_labels_stops_the_run_if_it_may_matter(tmp_path, name, content):
    plant(tmp_path, {"t.csv": rows("path,label", "{name},{label}", LABELS), name: content}, LABELS)
    assert name in refusal(tmp_path)
    assert column_of(index_of(tmp_path, ignore=[name]), "label") == LABELS


def test_whole_numbers_are_one_class_however_they_are_written(tmp_path):
    cells = {path: f"{n % 2}{'.0' * (n > 3)}" for n, path in enumerate(LABELS)}
    index = index_of(plant(tmp_path, {"t.csv": rows("path,label", "{name},{label}", cells)}, LABELS))
    assert column_of(index, "label") == {path: cell[0] for path, cell in cells.items()}


def write_workbook(file, sheets, merged=""):
    base = "http://schemas.openxmlformats.org"
    main, links = f"{base}/spreadsheetml/2006/main", f"{base}/officeDocument/2006/relationships"

    def relations(kind, targets):
        listed = (
            f'<Relationship Id="r{n}" Type="{links}/{kind}" Target="{to}"/>' for n, to in enumerate(targets)
        )
        return f'<Relationships xmlns="{base}/package/2006/relationships">{"".join(listed)}</Relationships>'

    def cell(value):
        return (
            f'<c t="inlineStr"><is><t>{value}</t></is></c>'
            if isinstance(value, str)
            else f"<c><v>{value}</v></c>"
        )

    with zipfile.ZipFile(file, "w") as book:
        book.writestr("_rels/.rels", relations("officeDocument", ["xl/workbook.xml"]))
        book.writestr(
            "xl/_rels/workbook.xml.rels", relations("worksheet", [f"worksheets/{n}.xml" for n in sheets])
        )
        listed = "".join(
            f'<sheet name="{name}" sheetId="{n + 1}" r:id="r{n}"/>' for n, name in enumerate(sheets)
        )
        book.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns="{main}" xmlns:r="{links}"><sheets>{listed}</sheets></workbook>',
        )
        for name, table in sheets.items():
            cells = "".join(f"<row>{''.join(map(cell, row))}</row>" for row in table)
            merges = merged and f'<mergeCells><mergeCell ref="{merged}"/></mergeCells>'
            book.writestr(
                f"xl/worksheets/{name}.xml",
                f'<worksheet xmlns="{main}"><sheetData>{cells}</sheetData>{merges}</worksheet>',
            )


def test_a_workbook_is_read_sheet_by_sheet(tmp_path):
    stand_ins(tmp_path, [f"img/{n}.jpg" for n in range(12)])
    sheets = {
        name: [["Survey"], ["id", "label"], *([n, n % 2] for n in numbers)]
        for name, numbers in {"train": range(8), "test": range(8, 12)}.items()
    }
    write_workbook(tmp_path / "book.xlsx", sheets | {"about": [["made by"], ["us"]]})
    for root in (tmp_path, tmp_path / "book.xlsx"):
        index = index_of(root)
        assert column_of(index, "label") == {f"img/{n}.jpg": str(n % 2) for n in range(12)}
        assert sorted(index.select("source", "test").paths) == sorted(f"img/{n}.jpg" for n in range(8, 12))
        assert "sheet 'about'" in notes_of(index)
    (tmp_path / "book.xlsx").write_text("cut off")
    assert "Cannot read the workbook" in refusal(tmp_path)


def test_a_label_merged_down_several_rows_is_each_ones(tmp_path):
    stand_ins(tmp_path, [f"{n}.jpg" for n in range(4)])
    table = [["file", "label"], ["0.jpg", "owl"], ["1.jpg", ""], ["2.jpg", ""], ["3.jpg", "wren"]]
    write_workbook(tmp_path / "book.xlsx", {"all": table}, merged="B2:B4")
    assert sorted(column_of(index_of(tmp_path), "label").values()) == ["owl", "owl", "owl", "wren"]


def for_scoring(root, **keys):
    return build_test_index(DataConfig(root=root, **keys))


def folders(root, names):
    stand_ins(root, [f"{name}/{n}.png" for name in names for n in range(3)])
    return root


@pytest.mark.parametrize("read", [index_of, for_scoring])
@pytest.mark.parametrize("name", ["no_label", "Unlabeled", "nan"])
def test_a_folder_of_images_without_labels_is_no_class(tmp_path, read, name):
    index = read(folders(tmp_path, [*NAMES, name]))
    assert (index.classes, len(index.table)) == (list(NAMES), 6)
    assert "Left out 3 images" in index.notes[0]
    assert name in as_advised(tmp_path, index.notes[0]).classes


def test_bottles_without_a_label_are_a_class(tmp_path):
    assert index_of(folders(tmp_path, ["labelled", "unlabelled"])).classes == ["labelled", "unlabelled"]


@pytest.mark.parametrize("read", [index_of, for_scoring])
def test_folders_that_differ_only_in_case_are_refused_and_then_parted_or_merged(tmp_path, read):
    folders(tmp_path, "AB")
    if (tmp_path / "a").exists():
        pytest.skip("this disk ignores case")
    with pytest.raises(InputError, match="differ only in case: A and a, B and b") as caught:
        read(folders(tmp_path, "ab"))
    part, merge = str(caught.value).split("To merge")
    labels = {f"{name}/{n}.png": name for name in "ABab" for n in range(3)}
    assert column_of(as_advised(tmp_path, part), "label") == labels
    assert column_of(as_advised(tmp_path, merge), "label") == {
        path: name.upper() for path, name in labels.items()
    }
    assert set(read(tmp_path, relabel={"a": "small a", "B": "B", "b": "b"}).classes) == {
        "A",
        "small a",
        "B",
        "b",
    }


def test_case_in_a_table_parts_classes_only_where_relabel_names_both(tmp_path):
    cells = {path: ("Dog", "dog", "dog", "owl")[n % 4] for n, path in enumerate(LABELS)}
    plant(tmp_path, {"t.csv": rows("path,label", "{name},{label}", cells)}, LABELS)
    assert index_of(tmp_path).classes == ["dog", "owl"]
    assert index_of(tmp_path, relabel={"Dog": "hound"}).classes == ["hound", "owl"]
    assert index_of(tmp_path, relabel={"Dog": "hound", "dog": "pup"}).classes == ["hound", "owl", "pup"]


def test_one_file_in_two_class_folders_is_noted(tmp_path):
    shutil.copy(folders(tmp_path, NAMES) / "owl/0.png", tmp_path / "wren/9.png")
    assert "under several labels, and count under each: 1 (owl/0.png, wren/9.png)" in notes_of(
        index_of(tmp_path)
    )


DOWNLOADS = ("img_{}", "{}.jpg?w=640", "{}.jpg_large", "{}.php")


@pytest.mark.parametrize("with_table", [False, True])
def test_an_image_is_known_by_its_content(tmp_path, with_table):
    names = {DOWNLOADS[n % 4].format(n): NAMES[n // 4] for n in range(8)}
    truth = {f"{'img' if with_table else label}/{name}": label for name, label in names.items()}
    table = {"t.csv": rows("file,label", "{name},{label}", names)} if with_table else {}
    index = index_of(plant(tmp_path, {**table, "page.html": "P1 <html>"}, truth))
    assert column_of(index, "label") == truth
    assert "Files that are not images, and were not used: 1 (page.html)." in index.notes


def test_pages_channels_and_ends_that_are_not_read_are_counted(tmp_path):
    pages = [Image.new("L", (4, 4), shade) for shade in (0, 99)]
    for name in ("owl/pages.tif", "wren/frames.gif"):
        pages[0].save(folders(tmp_path, NAMES) / name, save_all=True, append_images=pages[1:])
    Image.new("RGBX", (4, 4)).save(tmp_path / "owl/infrared.tif")
    Image.new("L", (400, 4)).save(tmp_path / "owl/strip.png")
    notes = notes_of(index_of(tmp_path))
    assert "only the first is read: 2 (owl/pages.tif, wren/frames.gif)" in notes
    assert "only those are read: 1 (owl/infrared.tif)" in notes
    assert "only the middle is read: 1 (owl/strip.png)" in notes


@pytest.mark.parametrize(
    ("on_disk", "in_table"),
    [
        ("IMG_{}.jpg", "0a1b2c3{}-IMG_{}.jpg"),
        ("my bird ({}).jpg", "0a1b2c3{}-my_bird_{}.jpg"),
        ("0a1b2c3{}-b{}.jpg", "b{}.jpg"),
    ],
)
def test_names_that_a_labelling_server_changed_are_matched(tmp_path, on_disk, in_table):
    truth = {f"img/{on_disk.format(n, n)}": NAMES[n % 2] for n in range(8)}
    tasks = [
        {
            "data": {"image": f"/data/upload/3/{in_table.format(n, n)}"},
            "annotations": [{"result": [{"value": {"choices": [NAMES[n % 2]]}}], "was_cancelled": False}],
        }
        for n in range(8)
    ]
    assert column_of(index_of(plant(tmp_path, {"export.json": tasks}, truth)), "label") == truth


def test_many_missing_files_are_counted_and_a_few_named(tmp_path):
    listed = {f"img/n{n}.jpg": NAMES[n % 2] for n in range(90)}
    message = refusal(
        plant(tmp_path, {"t.csv": rows("path,label", "{name},{label}", listed)}, list(listed)[:60])
    )
    assert (message.count("(missing)"), "30 of the images" in message, "and 20 more" in message) == (
        10,
        True,
        True,
    )


def test_a_zip_in_a_windows_encoding_needs_its_key_on_every_machine(tmp_path):
    archive = tmp_path / "set.zip"
    with zipfile.ZipFile(archive, "w") as zipped:
        for n in range(6):
            zipped.writestr(f"{'QQ' if n % 2 else 'ZZ'}/{n}.ppm", b"P6 1 1 255\n" + bytes([n] * 3))
    archive.write_bytes(
        archive.read_bytes().replace(b"QQ/", "猫/".encode("gbk")).replace(b"ZZ/", "鸟/".encode("gbk"))
    )
    index = as_advised(archive, refusal(archive))
    assert sorted(index.classes) == ["猫", "鸟"]
    sent = pickle.dumps(index.select("source", "val").without_annotations())
    shutil.rmtree(archives._cache())
    assert pickle.loads(sent)[0].size == (1, 1)
    with pytest.raises(ValueError, match="there is no encoding 'chinois'"):
        index_of(archive, zip_encoding="chinois")


def test_a_sweep_stored_among_the_data_is_not_data(tmp_path):
    before = index_of(plant(tmp_path, {}, IN_FOLDERS), split_seed=1)
    plant(tmp_path, {"runs/sweeps/a/sweep.json": {}}, [])
    pq.write_table(index_of(tmp_path).splits, tmp_path / "runs/sweeps/a/splits.parquet")
    assert index_of(tmp_path, split_seed=1).fingerprints() == before.fingerprints()
