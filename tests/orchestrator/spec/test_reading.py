from pathlib import Path

import pytest

from orchestrator.spec.document import MAX_BYTES, to_yaml
from orchestrator.spec.reading import read_spec
from widin.core.errors import InputError

CLEAN = """\
# A comment.
data: {root: images, source: photo}
encoders:
  image: hf:org/model
prompts:
  sets:
    é: ["the image of {a} {class}"]
head: {lr: 1e-3, epochs: 5}
search:
  space:
    head.lr: {loguniform: [1e-4, 1e-2]}
    head.scale: {uniform: [0, 2]}
"""


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")


@pytest.fixture
def write(tmp_path):
    def write(text=CLEAN, name="specs/mine.yaml"):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return str(path)

    return write


def spec_at(path, *assignments):
    return read_spec(path, assignments)[0]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        f"\ufeff{CLEAN}",
        f"\ufeff{CLEAN}".replace("\n", "  \r\n\r\n"),
        f"---\n{CLEAN}...\n",
        f"{CLEAN}compare:\n",
        f"{CLEAN}compare:\n  rows:\n",
        CLEAN.replace("  sets:", "  domains:\n  sets:"),
        CLEAN.rstrip(),
        CLEAN.replace("1e-3", "'0.001'").replace("5}", "5.0}"),
        CLEAN.replace("root: images", r"root: .\images\ "),
    ],
)
def test_other_ways_to_save_a_spec_give_the_clean_result(write, text):
    assert spec_at(write(text)) == spec_at(write())


@pytest.mark.parametrize("name", ["2026-01-05", "1.10", "007", "1e3", "1_000", "no"])
def test_a_name_that_looks_like_a_number_or_a_date_stays_as_typed(write, name):
    written = spec_at(write(CLEAN.replace("photo}", f"{name}, targets: [{name}]}}") + f"name: {name}"))
    assert (written.name, written.data.source, written.data.targets) == (name, name, [name])
    assert spec_at(write(), f"name={name}").name == name
    rows = spec_at(write(f"{CLEAN}compare: {{rows: {{{name}: {{seed: 1}}}}}}")).compare.rows
    assert rows == {name: {"seed": 1}}


@pytest.mark.parametrize(("typed", "name"), [("cafe\u0301", "caf\xe9"), ("पक्षी", "पक्षी")])
def test_a_name_may_be_in_any_script(write, typed, name):
    assert spec_at(write(name=f"{typed}.yaml")).name == name


def test_a_spec_written_out_reads_back_the_same(write):
    spec = spec_at(write(), "data.source='007'")
    assert spec_at(write(to_yaml(spec.model_dump(mode="json", exclude_unset=True)), "other.yaml")) == spec


def test_paths_start_at_the_spec_and_on_the_command_line_at_the_current_folder(write, tmp_path):
    assert spec_at(write()).data.root == tmp_path / "specs/images"
    assert spec_at(write(), "data.root=my #1: set").data.root == tmp_path / "here/my #1: set"
    assert spec_at(write(), "data={root: ../up}").data.root == tmp_path / "up"
    assert spec_at(write(), "data.root=~/sets").data.root == Path.home() / "sets"


def test_a_model_is_a_path_only_where_it_exists_or_starts_like_one(write, tmp_path):
    assert spec_at(write()).encoders.image == "hf:org/model"
    assert spec_at(write(), "encoders.image=hf:./absent").encoders.image == f"hf:{tmp_path}/here/absent"
    (tmp_path / "specs/org/model").mkdir(parents=True)
    assert spec_at(write()).encoders.image == f"hf:{tmp_path}/specs/org/model"


def test_paths_in_choices_and_rows_start_at_the_spec_too(write, tmp_path):
    more = """\
    encoders.image: {choice: ["hf:./a", "hf:org/b"]}
compare:
  rows:
    dotted: {prompts.descriptions: p.json}
    nested: {prompts: {descriptions: p.json}}
"""
    spec = spec_at(write(CLEAN + more))
    assert spec.search.space["encoders.image"].choice == [f"hf:{tmp_path}/specs/a", "hf:org/b"]
    assert list(spec.compare.rows.values()) == [{"prompts.descriptions": f"{tmp_path}/specs/p.json"}] * 2


def test_set_reads_yaml_and_the_last_one_wins(write):
    changes = ["head.lr=1", "head.lr = 3e-4", "data.targets=[a, b]", "head.adapter=true", "align.mode=linear"]
    spec = spec_at(write(), *changes, "search.space.head.lr={choice: [1, 2]}", "search.space.head.scale=null")
    assert (spec.head.lr, spec.head.epochs, spec.head.adapter) == (3e-4, 5, True)
    assert (spec.data.targets, spec.align.mode) == (["a", "b"], "linear")
    assert {key: one.values for key, one in spec.search.space.items()} == {"head.lr": [1, 2]}


def test_extends_merges_sections_and_replaces_the_rest(write, tmp_path):
    write(
        f"{CLEAN}name: base\ncompare: {{baselines: [mlp], rows: {{a: {{seed: 1}}, b: {{seed: 2}}}}}}",
        "base/base.yaml",
    )
    child = """\
extends: ../base/base.yaml
head: {lr: 0.5}
search: {space: {head.lr: {choice: [1, 2]}, head.scale: null}}
compare: {baselines: [wise], rows: {a: {head.lr: 1}, b: null}}
"""
    spec = spec_at(write(child))
    assert (spec.name, spec.head.lr, spec.head.epochs) == ("mine", 0.5, 5)
    assert spec.data.root == tmp_path / "base/images"
    assert {key: one.values for key, one in spec.search.space.items()} == {"head.lr": [1, 2]}
    assert (spec.compare.baselines, spec.compare.rows) == (["wise"], {"a": {"head.lr": 1}})


def test_extends_takes_bundled_names_and_lists_in_which_the_later_wins(write):
    write("data: {split_seed: 4}\nprojector: {epochs: 77}", "specs/longer.yaml")
    spec = spec_at(write("extends: [quickstart, longer.yaml]"))
    assert (spec.data.layout, spec.data.split_seed, spec.projector.epochs) == ("digits", 4, 77)


def test_an_empty_space_adds_nothing_to_the_one_that_it_extends(write):
    assert spec_at(write("extends: auto\ndata: {root: a}\nsearch:\n  space:\n")).search == (
        spec_at("auto", "data.root=a").search
    )
    assert spec_at(write(CLEAN.partition("    head.lr:")[0])).search.space == {}


def test_a_range_can_be_set_by_its_own_key(write):
    spec = spec_at(write(), "search.space.head.lr.loguniform=[1, 2]")
    assert spec.search.space["head.lr"].loguniform == (1, 2)


def test_a_copy_of_a_bundled_spec_wins_over_it_and_can_extend_it(write):
    write("extends: quickstart\nseed: 7", "here/quickstart.yaml")
    for name in ("quickstart", write("extends: quickstart", "here/child.yaml")):
        assert (spec_at(name).seed, spec_at(name).data.layout) == (7, "digits")


def test_a_tilde_that_names_no_user_is_part_of_the_name(write, tmp_path):
    write(name="here/~$mine.yaml")
    assert spec_at("~$mine.yaml", "name=a", "data.root=~$x").data.root == tmp_path / "here/~$x"


def test_an_error_points_to_whichever_set_the_key_last(write):
    base = write(CLEAN.replace("epochs: 5", "epochs: many"), "base.yaml")
    child = write("extends: ../base.yaml\nhead: {lr: -1}")
    with pytest.raises(InputError) as caught:
        spec_at(child, "seed=x")
    places = sorted(line.split(": ")[:2] for line in str(caught.value).splitlines())
    assert places == [["--set", "seed"], [f"{base}, line 8", "head.epochs"], [f"{child}, line 2", "head.lr"]]


def bomb():
    return "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("#" * (MAX_BYTES + 1), "larger than 256 KiB"),
        ("a: " + "[" * 500, "line 1: a spec may nest 16 deep"),
        ("a: &a 1\nb: [" + "*a, " * 101 + "]", "line 2: .* 100 aliases"),
        (bomb(), "50,000 values"),
        ("a: &a [*a]", "50,000 values"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: [" + "quickstart, " * 32 + "]", "more than 32 files"),
        ("extends: quickstrat", "extends: .*Did you mean 'quickstart'"),
        ("", "must hold keys"),
        ("- a", "must hold keys"),
        ("seed: 1\nseed: 2", "line 2: found duplicate key"),
        ("head:\n\tlr: 1", "line 2: .*spaces, not tabs"),
        ("prompts:\n  description: {class} with {phrase}", "line 2: .*in quotes"),
        (f"name:\xa0mine\nseed: 1\n{CLEAN}", "line 2: .*no-break space"),
        (f"```yaml\n{CLEAN}```", "line 1: .*Remove the ``` lines.$"),
        ("seed: !!python/name:math.pi", "line 1: could not determine a constructor"),
        ("%YAML 1.3\n---\nseed: 1", "not valid YAML"),
        ("seed: !!bool x", "not valid YAML"),
        ('seed: !!int ""', "not valid YAML"),
        (f"{CLEAN}    method: {{choice: [!!set {{a}}]}}", "single values"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_file_that_is_no_spec_is_refused(write, text, complaint):
    with pytest.raises(InputError, match=complaint):
        spec_at(write(text))


@pytest.mark.parametrize(
    ("assignment", "complaint"),
    [("head.lr", "write KEY=VALUE"), ("head.lr=[", "--set head.lr"), ("haed.lr=1", "--set: haed: .*'head'")],
)
def test_a_bad_assignment_is_refused(write, assignment, complaint):
    with pytest.raises(InputError, match=complaint):
        spec_at(write(), assignment)
