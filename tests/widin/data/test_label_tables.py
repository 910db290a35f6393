"""Tables of labels as people export them, read with `data.root` alone or with what a message advises."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.datasets import as_advised, column_of, index_of, stand_ins, write_lines
from widin.core.errors import InputError
from widin.data.label_tables import finder

BIRDS = ("crow", "test tube", "train")
TRUTH = {f"pics/b{n}.jpg": BIRDS[n % 3] for n in range(12)}
NAMED = {path.removeprefix("pics/"): label for path, label in TRUTH.items()}


def rows(header, shape, truth=NAMED):
    lines = (
        shape.format(n=n, name=name, stem=name.rpartition(".")[0], label=label, odd=n % 2)
        for n, (name, label) in enumerate(truth.items())
    )
    return "\n".join([*filter(None, [header]), *lines])


def one_hot(header="filename, crow, test tube, train", form=int):
    cells = {name: ", ".join(str(form(label == one)) for one in BIRDS) for name, label in NAMED.items()}
    return rows(header, "{name}, {label}", cells)


def plant(root, files, images=TRUTH):
    stand_ins(root, images)
    for name, content in files.items():
        write_lines(root / name, [content if isinstance(content, str) else json.dumps(content)])
    return root


def refusal(root, **keys):
    with pytest.raises(InputError) as caught:
        index_of(root, **keys)
    return str(caught.value)


RECORDS = [{"file_name": name, "label": label} for name, label in NAMED.items()]
FORMS = {
    "labels.csv": rows("id,label", "{stem},{label}"),
    "pics/metadata.csv": rows("file_name,label", "{name},{label}"),
    "pics/metadata.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "pics/_classes.csv": one_hot(),
    "truth.csv": one_hot("image,crow,test tube,train", float),
    "notes/list.tsv": rows("Photo\tSpecies", "{name}\t{label}"),
    "pandas.csv": rows(",file,kind", "{n},pics/{name},{label}"),
    "excel.csv": rows("Birds, 2024;;\n;;\nFile;Class;", "{name};{label};"),
    "headless.csv": rows("", "{name},{label}"),
    "headless_stems.csv": rows("", "{stem},{label}"),
    "windows.csv": rows("path,label", "C:\\Users\\me\\Pics\\{name},{label}").replace(".jpg", ".JPG"),
    "server.csv": rows("url,label", "https://example.org/a%20b/{name}?size=2,{label}"),
    "converted.csv": rows("path,label", "scans/{stem}.dcm,{label}"),
    "twice_named.csv": rows("image,class_id,class_name", "{name},{label},{label}"),
    "boxes.csv": rows("filename,class,xmin", "{name},{label},1\n{name},{label},2\n{name},{label},3"),
    "records.json": RECORDS,
    "wrapped.json": {"version": 1, "data": RECORDS},
    "labels.json": NAMED,
    "nested.json": {name: {"meta": {"label": [label]}} for name, label in NAMED.items()},
    "by_class_labels.json": {one: [name for name in NAMED if NAMED[name] == one] for one in BIRDS},
    "columns.json": {"image": list(NAMED), "label": list(NAMED.values())},
    "pairs.json": {"labels": list(TRUTH.items())},
    "coco.json": {
        "images": [{"id": n, "file_name": name} for n, name in enumerate(NAMED)],
        "annotations": [{"image_id": n, "category_id": n % 3} for n in range(12)],
        "categories": [{"id": n, "name": name} for n, name in enumerate(BIRDS)],
    },
}


@pytest.mark.parametrize("name", FORMS)
def test_a_table_near_the_images_is_read(tmp_path, name):
    index = index_of(plant(tmp_path, {name: FORMS[name], "info.json": {"year": 2024}}))
    assert column_of(index, "label") == TRUTH
    assert name in index.notes[0]
    assert "Files that are not images, and were not used: 1 (info.json)." in index.notes


@pytest.mark.parametrize("root", ["labels.csv", "pics", "set.parquet"])
def test_the_root_may_be_the_table_or_the_folder_beside_it(tmp_path, root):
    plant(tmp_path, {"labels.csv": FORMS["labels.csv"]})
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "set.parquet")
    found = column_of(index_of(tmp_path / root), "label")
    assert found == (NAMED if root == "pics" else TRUTH)


def competition(root, table="trainLabels.csv", tested=4):
    ids = {f"{id}.png": "ab"[n % 2] for n, id in enumerate([*range(1, 13), "007"])}
    files = {
        table: rows("id,label", "{stem},{label}", ids),
        "sampleSubmission.csv": "id,label\n1,a\n2,a\n3,a\n4,a",
        "label_map.csv": "id,label\n1,x\n2,y",
    }
    plant(root, files, [*(f"train/{name}" for name in ids), *(f"test/{n + 1}.png" for n in range(tested))])
    return {f"train/{name}": label for name, label in ids.items()}


@pytest.mark.parametrize("table", ["trainLabels.csv", "labels.csv"])
@pytest.mark.parametrize("tested", [4, 60])
def test_ids_that_start_again_in_an_unlabelled_test_folder(tmp_path, table, tested):
    truth = competition(tmp_path, table, tested)
    index = index_of(tmp_path)
    assert column_of(index, "label") == truth
    assert any(f"without a row in the table were left out: {tested} " in note for note in index.notes)


def test_a_namesake_never_stands_in_for_a_missing_image(tmp_path):
    competition(tmp_path / "ids")
    (tmp_path / "ids/train/2.png").unlink()
    assert "2 (missing)" in refusal(tmp_path / "ids")
    table = "path,label\n/old/a/1.png,x\n/old/a/2.png,y\n/old/b/2.png,x\n/old/b/1.png,y"
    plant(tmp_path / "paths", {"t.csv": table}, ["a/1.png", "a/2.png", "b/2.png"])
    assert "/old/b/1.png (missing)" in refusal(tmp_path / "paths/t.csv")


@pytest.mark.parametrize(
    ("folders", "tables"),
    [
        (("train", "valid", "test"), ("train/metadata.csv", "valid/metadata.csv", "test/metadata.csv")),
        (("TrainImages", "ValImages", "TestImages"), ("train.csv", "val.csv", "test.csv")),
        (("a", "b", "c"), ("a/x_Training.csv", "b/x_Validation.csv", "c/x_Test.csv")),
    ],
)
def test_a_table_for_each_split(tmp_path, folders, tables):
    images = [f"{folder}/{name}" for folder in folders for name in NAMED]
    index = index_of(plant(tmp_path, dict.fromkeys(tables, FORMS["pics/metadata.csv"]), images))
    splits = dict(zip(folders, ("train", "val", "test"), strict=True))
    assert column_of(index, "split") == {path: splits[path.split("/")[0]] for path in images}
    assert index.classes == list(BIRDS)
    write_lines(tmp_path / tables[2], ["file_name,label", 'b1.jpg,"crow'])
    assert f"{tables[2]}, line 2" in refusal(tmp_path)


def test_one_table_takes_splits_from_folders_but_not_from_a_class_called_train(tmp_path):
    by_split = {f"{split}/{name}": label for split in ("train", "test") for name, label in NAMED.items()}
    by_class = {f"{label}/{n}.jpg": label for label in ("bus", "test", "train") for n in range(7)}
    for truth, counts in ((by_split, (9, 3, 12)), (by_class, (15, 3, 3))):
        root = plant(
            tmp_path / str(len(truth)), {"m.csv": rows("path,label", "{name},{label}", truth)}, truth
        )
        assert tuple(index_of(root / "m.csv").counts()["source"].values()) == counts


def test_the_source_names_a_level_of_domain_folders(tmp_path):
    tables = {f"{domain}/metadata.csv": FORMS["pics/metadata.csv"] for domain in ("day", "night")}
    plant(tmp_path, tables, [f"{domain}/{name}" for domain in ("day", "night") for name in NAMED])
    assert index_of(tmp_path, source="night").counts()["day"] == {"test": 12}
    assert any("set data.source" in note for note in index_of(tmp_path).notes)


@pytest.mark.parametrize(
    ("slide", "header", "shape"),
    [
        ("TX{}q", "path,label", "{name},{label}"),
        ("slide_{}", "patch,tumour", "{name},{label}"),
        ("all/patient_0{}_node_1", "patch,tumour", "{name},{label}"),
        ("TX{}q", "slide_id,patch,finding", "{label}"),
        ("TX{}q", "slide_id,label", None),
    ],
)
def test_slides_are_not_classes(tmp_path, slide, header, shape):
    truth = {f"{slide.format(s)}/p{n}.png": str(s % 2) for s in range(10) for n in range(3)}
    if shape is None:
        table = rows(header, "{name},{label}", {slide.format(s): s % 2 for s in range(10)})
    else:
        whole = {path: f"{path.replace('/', ',')},{label}" for path, label in truth.items()}
        table = rows(header, shape, whole if "slide_id" in header else truth)
    assert column_of(index_of(plant(tmp_path, {"t.csv": table}, truth)), "label") == truth
    assert len(index_of(tmp_path, layout="folders").classes) == 10


def test_namesakes_in_many_folders_are_matched_in_linear_time(monkeypatch):
    looks, keys_of = [], finder._keys_of
    monkeypatch.setattr(finder, "_keys_of", lambda folder: looks.append(1) or keys_of(folder))
    found = finder.Finder([f"s{n}/tiles/p.png" for n in range(300)])
    for n in range(300):
        assert found.find("p", [f"s{n}"]) == found.find(f"/x/s{n}/tiles/p.png", []) == [f"s{n}/tiles/p.png"]
    assert len(looks) < 10 * 300


IN_FOLDERS = {f"{label}/{n}{label}.jpg": label for label in ("bus", "train") for n in range(6)}
AGREEING = rows("path,label", "{name},{label}", IN_FOLDERS)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (AGREEING, "agrees with them"),
        (AGREEING.replace(",bus", ",0").replace(",train", ",1"), "gives them other names"),
        (rows("path,camera", "{name},c{odd}", IN_FOLDERS), "says something else"),
        (rows("path,width,height", "{name},{odd}4,9", IN_FOLDERS), "also names the images"),
        (rows("path,label", "other{n}.jpg,{label}", IN_FOLDERS), "names few or none"),
        ('path,label\n"', "double quote"),
    ],
)
def test_beside_class_folders_a_table_is_named_and_changes_nothing(tmp_path, table, words):
    plant(tmp_path, {"t.csv": table}, IN_FOLDERS)
    index, old = index_of(tmp_path), index_of(tmp_path, layout="folders")
    assert index.fingerprints() == old.fingerprints()
    assert ("t.csv" in index.notes[0], words in index.notes[0]) == (True, True)


def test_a_table_that_contradicts_the_class_folders_is_refused_with_both_ways_on(tmp_path):
    plant(tmp_path, {"t.csv": AGREEING.replace(",bus", ",train", 1)}, IN_FOLDERS)
    read_it, pass_over = refusal(tmp_path).split("To go on without it")
    assert "disagrees with the class folders on 1 image" in read_it
    assert column_of(as_advised(tmp_path, read_it), "label") == IN_FOLDERS | {"bus/0bus.jpg": "train"}
    assert column_of(as_advised(tmp_path, pass_over), "label") == IN_FOLDERS


@pytest.mark.parametrize(
    ("folders", "refused"),
    [
        (("train", "test"), True),
        (("train_images", "test_images"), True),
        (("TrainSet", "test1"), True),
        (("seg_train", "seg_valid"), True),
        (("train", "bus"), False),
        (("train", "test tube"), False),
        (("test_positive", "test_negative"), False),
    ],
)
def test_classes_that_are_all_split_names_are_refused(tmp_path, folders, refused):
    stand_ins(tmp_path, [f"{folder}/{n}.png" for folder in folders for n in range(3)])
    index = as_advised(tmp_path, refusal(tmp_path)) if refused else index_of(tmp_path)
    assert set(index.classes) == set(folders)


def test_a_column_of_splits_is_no_column_of_labels(tmp_path):
    plant(tmp_path, {"t.csv": FORMS["labels.csv"].replace("crow", "val").replace(" tube", "")})
    assert "are test, train, val, which are splits" in refusal(tmp_path)


def test_a_label_with_a_stray_full_stop_gets_a_note(tmp_path):
    plant(tmp_path, {"t.csv": FORMS["labels.csv"].replace("crow", "crow.", 1)})
    assert "stray mark: 'crow.'" in index_of(tmp_path).notes[-1]


def test_an_unclear_table_is_refused_with_the_option_that_reads_it(tmp_path):
    table = rows("id,light,my choice,image", "{n},l{odd},{label},/data/upload/{name}")
    message = refusal(plant(tmp_path, {"export.csv": table.replace(",crow,", ",,", 1)}))
    assert "export.csv (columns: id, light, my choice, image)" in message
    index = as_advised(tmp_path, message)
    assert column_of(index, "label") == {path: label for path, label in TRUTH.items() if "b0" not in path}
    assert "Rows with no label were left out: 1." in index.notes
    assert "Did you mean 'my choice'" in refusal(tmp_path, columns={"label": "choice"})


def test_a_feature_of_the_test_table_is_not_taken_for_its_label(tmp_path):
    tested = {f"t{n}.jpg": "" for n in range(6)}
    files = {
        "train.csv": rows("id,site,grade", "{stem},s{odd},{label}"),
        "test.csv": rows("id,site", "{stem},s{odd}", tested),
    }
    plant(tmp_path, files, [*TRUTH, *tested])
    assert "train.csv (columns: id, site, grade)" in refusal(tmp_path)
    assert column_of(index_of(tmp_path, columns={"label": "grade"}), "label") == TRUTH


def test_an_id_that_fits_two_images_is_refused(tmp_path):
    plant(tmp_path, {"t.csv": FORMS["labels.csv"]}, [*TRUTH, *(f"small/{name}" for name in NAMED)])
    message = refusal(tmp_path / "t.csv")
    assert "t.csv, line 2: 'b0' may be pics/b0.jpg, small/b0.jpg" in message
    assert column_of(as_advised(tmp_path / "t.csv", message), "label") == NAMED
    assert "may be pics/b0.jpg" in index_of(tmp_path).notes[0]  # these folders may well be classes
    (tmp_path / "small").rename(tmp_path / "images")
    assert "may be images/b0.jpg" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "table", "place"),
    [
        ("t.csv", one_hot().replace("b1.jpg, 0", "b1.jpg, 1"), "t.csv, line 3"),
        ("t.csv", FORMS["labels.csv"] + "\nb1,crow", "t.csv, line 14"),
        *(
            (
                "t.csv",
                rows("id,labels", "{stem},{label}").replace("b2,train", f'b2,"{cell}"'),
                "t.csv, line 4",
            )
            for cell in ("crow;train", "crow|owl", "crow, train", "crow train", "['crow', 'owl']")
        ),
        ("t.json", [{**RECORDS[0], "label": ["crow", "train"]}, *RECORDS[1:]], "t.json, row 1"),
    ],
)
def test_several_labels_are_refused_with_their_rows(tmp_path, name, table, place):
    message = refusal(plant(tmp_path, {name: table}))
    assert ("1 image(s) have several labels" in message, f"{place})" in message) == (True, True)


def test_tables_that_disagree_are_both_named(tmp_path):
    plant(
        tmp_path, {"a.csv": FORMS["labels.csv"], "b.csv": FORMS["labels.csv"].replace("b0,crow", "b0,train")}
    )
    message = refusal(tmp_path)
    assert "b.csv, line 2" in message
    assert column_of(as_advised(tmp_path, message), "label") == TRUTH


@pytest.mark.parametrize(("train", "test"), [("0", "1"), ("learn", "holdout")])
def test_splits_in_other_words(tmp_path, train, test):
    lines = [f"{name},{label},{train if n < 9 else test}" for n, (name, label) in enumerate(NAMED.items())]
    plant(tmp_path, {"t.csv": "\n".join(["path,label,part", *lines])})
    assert "data.split_names={" in refusal(tmp_path, columns={"split": "part"})
    index = index_of(tmp_path, columns={"split": "part"}, split_names={train: "train", test: "test"})
    assert sorted(index.select("source", "test").paths) == ["pics/b10.jpg", "pics/b11.jpg", "pics/b9.jpg"]


def test_the_advice_merges_and_leaves_out_a_target_s_own_classes(tmp_path):
    own = {"a": ("red", "white_cell"), "b": ("red", "white cells", "true")}
    stand_ins(tmp_path, [f"{lab}/{label}/{n}.png" for lab in own for label in own[lab] for n in range(3)])
    message = refusal(tmp_path, source="a")
    assert "'b' also has: true (3 images), white cells (3 images). It lacks: white_cell." in message
    index = as_advised(tmp_path, message, source="a")
    assert sorted(index.select("b", "test").labels) == [0, 0, 0, 1, 1, 1]
    assert "Relabelled images in 'b': 3 of true left out, 3 of white cells joined white_cell." in index.notes
    swapped = index_of(tmp_path, source="a", targets=[], relabel={"red": "white_cell", "White Cell": "red"})
    assert column_of(swapped, "label")["a/red/0.png"] == "white_cell"
    assert "Did you mean 'red'" in refusal(tmp_path, source="a", relabel={"redd": None})
