"""What every text tower must do."""

import pytest
import torch
from torch.testing import assert_close

from tests.support.encoder_zoo import ZOO, folder_of, kinds, towers
from widin.core.errors import InputError
from widin.encoders import load_text, load_tokenizer

SLOTS = [
    ("the image of an ", ""),
    ("", " in the scene"),
    ("a photo of a ", ", a type of bird."),
    ("", ""),
    ("a (", ")-shaped thing"),
]
CLOSE = {"atol": 1e-5, "rtol": 1e-5}


@pytest.fixture(scope="module", params=kinds("texts"))
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def refs(zoo, kind):
    return [towers(zoo("vit"), zoo(kind), wording=wording).text for wording in ("exact", "stock")]


def from_library(zoo, kind, texts):
    with torch.no_grad():
        return ZOO[kind].texts(folder_of(zoo(kind)), texts)


def test_equals_its_library_whatever_the_batch_every_time(zoo, kind, refs, device):
    texts = ["a photo of a dog.", "Zebra", "a photo of a cat.", "the Black-footed Albatross, in flight", ""]
    expected = from_library(zoo, kind, texts)
    assert (expected[0] - expected[2]).abs().max() > 1e-3
    for ref in refs:
        text = load_text(ref, device)
        assert_close(text.encode(texts).cpu(), expected, **CLOSE)
        assert_close(text.encode(texts[2:3]).cpu(), expected[2:3], **CLOSE)
        assert torch.equal(text.encode(texts), text.encode(texts))
        assert text.encode([]).shape == (0, text.dim)


def test_a_real_word_in_the_slot_gives_the_librarys_own_embedding(zoo, kind, refs, device):
    words, slots = ["dog", "cat", "bird"], SLOTS[:4]
    expected = from_library(zoo, kind, [before + word + after for before, after in slots for word in words])
    for ref in refs:
        text = load_text(ref, device)
        worded = text.wording(slots)(torch.stack([text.token_embedding(word) for word in words]))
        assert_close(worded.cpu(), expected.view(len(slots), len(words), -1), **CLOSE)


@pytest.mark.parametrize("slots", [SLOTS[:1], SLOTS * 3], ids=["one prompt", "several passes"])
def test_exact_equals_stock_in_outputs_and_gradients(refs, slots, device):
    results = []
    for ref in refs:
        text = load_text(ref, device)
        generator = torch.Generator().manual_seed(0)
        words = torch.randn(3, text.token_dim, generator=generator) * text.token_embedding("a").std().item()
        weights = torch.randn(len(slots), 3, text.dim, generator=generator).to(device)
        words = words.to(device).requires_grad_()
        wording = text.wording(slots)
        wording(words).sum().backward()  # A second step must not need the first one's graph.
        worded = wording(words)
        results.append((worded, torch.autograd.grad(worded, words, weights)[0]))
        assert_close(wording(words[1:2]), worded[:, 1:2], **CLOSE)
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).abs().max() < 1e-5 * theirs.abs().max()


def test_the_tokenizer_alone_tells_which_texts_the_tower_reads_alike(refs):
    texts = ["a dog", "A Dog", "a  dog", "a dog.", "a cat"]
    ids, embeddings = list(map(load_tokenizer(refs[0]), texts)), load_text(refs[0]).encode(texts)
    alike = [torch.allclose(one, embeddings[0], atol=1e-5) for one in embeddings]
    assert [one == ids[0] for one in ids] == alike
    assert not alike[-1]


def test_an_empty_batch_is_still_differentiable(refs):
    for ref in refs:
        text = load_text(ref, "cpu")
        words = torch.zeros(0, text.token_dim, requires_grad=True)
        worded = text.wording(SLOTS)(words)
        worded.sum().backward()
        assert worded.shape == (len(SLOTS), 0, text.dim)
        assert words.grad.shape == words.shape


def test_a_slot_need_not_bring_its_own_spaces(refs):
    text = load_text(refs[0], "cpu")
    worded = text.wording([("a photo of", "in red"), ("a photo of ", " in red")])(
        torch.ones(1, text.token_dim)
    )
    assert_close(worded[0], worded[1], **CLOSE)


def test_too_long_a_text_is_refused_not_cut(refs):
    text, long = load_text(refs[0], "cpu"), "dog " * 130
    with pytest.raises(InputError, match=r"longer than the \d+ tokens"):
        text.encode(["dog", long])
    for slot in ((long, ""), ("", long)):
        with pytest.raises(InputError, match=r"longer than the \d+ tokens"):
            text.wording([slot])
    with pytest.raises(InputError, match="not a single token"):
        text.token_embedding("qzxjv")
