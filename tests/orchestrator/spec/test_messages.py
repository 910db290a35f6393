import pytest

from orchestrator.spec.plan import make_plan
from orchestrator.spec.reading import read_spec
from widin.core.errors import InputError

pytestmark = pytest.mark.usefixtures("own_cache")


def space(entry):
    return f"search:\n  space:\n    {entry}"


# What follows two good lines, then the line, the key and the fix that the message must give.
MISTAKES = [
    ("serach: {trials: 3}", 3, "serach", "Did you mean 'search'?"),
    ("head:\n  epoch: 3", 4, "head.epoch", "Did you mean 'epochs'?"),
    ("head:\n  none: 3", 4, "head.none", "Unknown key"),
    ("float: 3", 3, "float", "Unknown key"),
    ("trials: 3", 3, "trials", "It belongs at search.trials."),
    ("head.lr: 1", 3, "head.lr", "Nest the parts"),
    ("head: 3", 3, "head", "Expected a section with keys such as lr"),
    ("head:\n  lr: fast", 4, "head.lr", "valid number"),
    ("head:\n  lr: 0,001", 4, "head.lr", "valid number"),
    ("head:\n  lr: .nan", 4, "head.lr", "It should be"),
    ("head:\n  epochs: true", 4, "head.epochs", "Expected a number, not true."),
    ("head:\n  hidden: true", 4, "head.hidden", "Expected a number, not true."),
    ("align:\n  lr: true", 4, "align.lr", "Expected a number, not true."),
    ("head:\n  epochs: 2.5", 4, "head.epochs", "valid integer"),
    ("head:\n  workers: 0", 4, "head.workers", "greater than 0"),
    ("align: {mode: Linear}", 3, "align.mode", "Did you mean 'linear'?"),
    ("method: WIDIn", 3, "method", "Did you mean 'widin'?"),
    ("name: ../up", 3, "name", "becomes a folder"),
    ("prompts:\n  sets:\n    one: [a photo]", 5, "prompts.sets.one", "exactly one {class} slot"),
    ("prompts:\n  sets:\n    one: a {class}", 5, "prompts.sets.one", "list in brackets"),
    ("prompts:\n  sets:\n    one: [{class}]", 5, "prompts.sets.one", "in quotes"),
    ("prompts:\n  use: singel", 4, "prompts.use", "Did you mean 'single'?"),
    ("prompts:\n  descriptions: absent.json", 4, "prompts.descriptions", "absent.json"),
    ("restyle: {train_families: [edge]}", 3, "restyle.train_families", "Did you mean 'edges'?"),
    ("blend:\n  average_with: [{head.rl: 1}]", 4, "blend.average_with", "head.rl: Unknown key"),
    ("compare:\n  baselines: [zeroshot]", 4, "compare.baselines", "Did you mean 'zero_shot'?"),
    ("compare:\n  rows:\n    a: {head.rl: 1}", 5, "compare.rows.a", "head.rl: Unknown key"),
    ("compare:\n  rows:\n    a: {data.source: b}", 5, "compare.rows.a", "cannot change"),
    ("compare:\n  rows:\n    best: {}", 4, "compare.rows", "the winner's"),
    ("search: {select: orcale}", 3, "search.select", "Did you mean 'oracle'?"),
    (space("head.lr: {uniform: [2, 1]}"), 5, "search.space.head.lr", "is empty. Write [low, high]"),
    (space("head.epochs: {randint: [1, 1]}"), 5, "search.space.head.epochs", "is empty"),
    (space("head.lr: {uniform: [1]}"), 5, "search.space.head.lr.uniform", "[low, high]"),
    (space("head.lr: {choice: []}"), 5, "search.space.head.lr.choice", "at least 1"),
    (space("head.lr: {choice: [1, 1]}"), 5, "search.space.head.lr.choice", "twice"),
    (space("head.lr: {loguniform: [0, 1]}"), 5, "search.space.head.lr", "Use uniform to include 0"),
    (space("head.lr: {log_uniform: [1, 2]}"), 5, "search.space.head.lr.log_uniform", "'loguniform'?"),
    (space("head.lr: [1, 2]"), 5, "search.space.head.lr", "uniform"),
    (space("head: {lr: {uniform: [1, 2]}}"), 5, "search.space.head.lr", "dotted"),
    (space("head.lr: {uniform: [-1, 1]}"), 5, "search.space.head.lr", "greater than 0"),
    (space("head.epochs: {uniform: [1, 9]}"), 5, "search.space.head.epochs", "valid integer"),
    (space("head.rl: {uniform: [1, 2]}"), 5, "search.space.head.rl", "Did you mean 'head.lr'?"),
    (space("seed: {choice: [1, 2]}"), 5, "search.space.seed", "All trials share seed"),
    (space("prompts.use: {choice: [[a], [b]]}"), 5, "search.space.prompts.use.choice", "by name"),
    (space("prompts.use: {choice: [singel]}"), 5, "search.space.prompts.use", "Did you mean 'single'?"),
    (space("head.lr: {choice: [1], when: {head.lr: 1}}"), 5, "search.space.head.lr", "in a circle"),
    (space("head.lr: {uniform: [1, 2]}\n  sampler: grid"), 5, "search.space.head.lr", "listed values"),
    (
        space("method: {choice: [mlp, wise]}\n    head.lr: {choice: [1], when: {method: wsie}}"),
        6,
        "search.space.head.lr",
        "Did you mean 'wise'?",
    ),
]


@pytest.fixture
def refusal(workshop, tmp_path):
    def refusal(more="", data=None, encoders=None):
        data = data or f"root: '{workshop.data}', source: photo"
        encoders = encoders or f"image: '{workshop.clip}'"
        (file := tmp_path / "bad.yaml").write_text(f"data: {{{data}}}\nencoders: {{{encoders}}}\n{more}\n")
        with pytest.raises(InputError) as caught:
            make_plan(*read_spec(str(file)))
        return str(caught.value).removeprefix(f"{file}, ")

    return refusal


@pytest.mark.parametrize(("text", "line", "key", "fix"), MISTAKES, ids=[one[0] for one in MISTAKES])
def test_a_mistake_gives_its_line_its_key_and_the_fix(refusal, text, line, key, fix):
    message = refusal(text)
    assert message.startswith(f"line {line}: {key}: ")
    assert fix in message


def test_a_missing_folder(refusal, workshop):
    message = refusal(data=f"root: '{workshop.data}s'")
    assert message == f"line 1: data.root: {workshop.data}s does not exist. Did you mean 'data'?"


@pytest.mark.parametrize(
    ("encoders", "start", "fix"),
    [
        ("text: a", "line 2: encoders.image: ", "required"),
        ("image: 'hf:./absent'", "line 2: encoders.image: ", "neither a model's folder nor a hub id"),
        ("image: 'openclip:ViT-L-14/openai'", "line 2: encoders.image: ", "Did you mean 'open_clip'?"),
        ("image: facebook/dinov2-small", "line 2: encoders.image: ", "Write hf:facebook/dinov2-small"),
        ("image: '{vit}'", "line 2: encoders.text: ", "Add one"),
        ("image: '{vit}', text: '{bert}'", "align.mode: ", "Add 'align: {mode: linear}'"),
    ],
)
def test_unusable_encoders(refusal, workshop, encoders, start, fix):
    message = refusal(encoders=encoders.format(vit=workshop.vit, bert=workshop.bert))
    assert message.startswith(start)
    assert fix in message


def test_a_search_needs_something_to_choose_by(refusal, workshop):
    data = f"root: '{workshop.data}', source: photo"
    assert "search.select: Oracle" in refusal("search: {select: oracle}", f"{data}, targets: []")
    assert "needs validation images" in refusal(space("head.lr: {choice: [1]}"), f"{data}, val_fraction: 0")
