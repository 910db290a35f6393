import os
import subprocess
import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.testing import assert_close

from tests.support.encoder_zoo import kinds, pictures, towers
from tests.support.models import randomised
from widin.core.devices import native_bf16, native_int8
from widin.encoders import embed_pictures, int8, load_image
from widin.encoders.int8 import Int8Products

PICTURES = pictures(5)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def error_of(layer, tokens):
    with torch.no_grad():
        exact = layer(tokens)
        with Int8Products(nn.Identity()):
            return ((layer(tokens) - exact).norm() / exact.norm()).item()


@pytest.mark.parametrize("kind", kinds("images"))
def test_every_tower_stays_close_and_is_left_as_it_was(zoo, kind):
    encoder = load_image(towers(zoo(kind)).image)
    before, rounded, after = (
        embed_pictures(encoder, PICTURES, "cpu", way) for way in ("fp32", "int8", "fp32")
    )
    assert torch.equal(before, after)
    assert torch.cosine_similarity(before, rounded).min() > 0.999
    assert torch.equal(before, rounded) == (Int8Products.share_of(encoder) == 0)
    assert "resnet" in kind or Int8Products.share_of(encoder) > 0


@torch.no_grad()
def test_only_the_first_block_stays_in_floats():
    blocks = nn.Sequential(*(nn.Sequential(nn.Linear(64, 64), nn.Linear(64, 64)) for _ in range(3)))
    tower, tokens = nn.ModuleDict({"blocks": blocks}), torch.randn(2, 3, 64)
    exact = [block(tokens) for block in blocks]
    with Int8Products(tower):
        errors = [(block(tokens) - right).abs().max() for block, right in zip(blocks, exact, strict=True)]
    assert [bool(error < 1e-5) for error in errors] == [True, False, False]
    assert Int8Products.share_of(tower) == pytest.approx(2 / 3, abs=0.02)


@pytest.mark.parametrize("bias", [True, False])
def test_a_huge_channel_does_not_drown_the_others(bias, monkeypatch):
    layer, tokens = nn.Linear(128, 16, bias=bias), torch.randn(2, 9, 128)
    tokens[..., 5], layer.weight.data[:, 5] = 100, 0
    assert 0 < error_of(layer, tokens) < 0.1
    monkeypatch.setattr(int8, "CHANNELS_TURNED_TOGETHER", 1)
    monkeypatch.setattr(Int8Products, "_weights", type(Int8Products._weights)())
    assert error_of(layer, tokens) > 0.2


def test_blank_tokens_and_odd_widths_work():
    tokens = torch.randn(2, 3, 35)
    tokens[0] = 0
    assert 0 < error_of(nn.Linear(35, 7), tokens) < 0.03


def test_a_weight_is_rounded_once_and_again_when_it_changes(monkeypatch):
    layer, tokens, shapes, rounded = nn.Linear(64, 8), torch.randn(2, 3, 64), [], int8.rounded_weight
    monkeypatch.setattr(int8, "rounded_weight", lambda weight: shapes.append(len(weight)) or rounded(weight))
    assert error_of(layer, tokens) == error_of(layer, tokens)
    assert shapes == [8]
    layer.load_state_dict(nn.Linear(64, 8).state_dict())
    assert error_of(layer, tokens) < 0.03


@torch.no_grad()
def test_the_parts_of_one_parameter_are_each_rounded_once(monkeypatch):
    layer, tokens, shapes, rounded = nn.Linear(64, 24), torch.randn(2, 3, 64), [], int8.rounded_weight
    monkeypatch.setattr(int8, "rounded_weight", lambda weight: shapes.append(len(weight)) or rounded(weight))

    def in_three_parts(tokens):
        return torch.cat([F.linear(tokens, part) for part in layer.weight.chunk(3)], -1)

    assert 0 < error_of(in_three_parts, tokens) == error_of(in_three_parts, tokens) < 0.03
    assert shapes == [8, 8, 8]
    assert Int8Products.share_of(layer) > 0.9


@torch.no_grad()
def test_tokens_that_change_in_place_are_rounded_again():
    layer, tokens = nn.Linear(64, 8, bias=False), torch.randn(2, 3, 64)
    with Int8Products(nn.Identity()):
        assert_close(2 * layer(tokens), layer(tokens.mul_(2)))


@pytest.mark.parametrize(
    "options", [{}, {"scale": 0.3}, {"is_causal": True}, {"attn_mask": torch.eye(7, dtype=torch.bool)}]
)
def test_attention_keeps_its_meaning(options):
    query, key, value = torch.randn(3, 2, 4, 7, 16)
    exact = F.scaled_dot_product_attention(query, key + 50, value, **options)
    with Int8Products(nn.Identity()):
        assert_close(
            F.scaled_dot_product_attention(query, key + 50, value, **options), exact, atol=0.03, rtol=0
        )


@torch.no_grad()
@pytest.mark.parametrize("queries", [1, 3])
@pytest.mark.parametrize("options", [{}, {"key_padding_mask": torch.eye(2, 7, dtype=torch.bool)}])
def test_pooling_by_attention_keeps_its_meaning(queries, options):
    pool = randomised(nn.MultiheadAttention(32, 4, batch_first=True))
    query, tokens = torch.randn(2, queries, 32), torch.randn(2, 7, 32)
    exact = pool(query, tokens, tokens, **options)
    with Int8Products(nn.Identity()):
        assert_close(pool(query, tokens, tokens, **options), exact)


def test_gelu_keeps_its_meaning():
    gelu, inputs = nn.GELU("tanh"), torch.linspace(-8, 8, 999)
    exact = gelu(inputs)
    with Int8Products(nn.Identity()):
        assert_close(gelu(inputs), exact, atol=5e-4, rtol=0)


def test_tokens_are_rounded_to_the_nearest_integer(monkeypatch):
    monkeypatch.setattr(int8, "CHANNELS_TURNED_TOGETHER", 1)
    found = int8.rounded_tokens(torch.tensor([[-127, -1.75, -0.25, 0, 0.75, 2.25, 127]]))
    assert (found.integers.long() - int8.ZERO).tolist() == [[-127, -2, 0, 0, 1, 2, 127]]


def test_a_processor_without_the_instructions_multiplies_floats(monkeypatch):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "avx")
    assert not native_int8(torch.device("cpu"))
    assert not native_bf16("cpu")
    assert 0 < error_of(nn.Linear(64, 8), torch.randn(2, 3, 64)) < 0.03


LARGEST_PRODUCTS = """
import torch
from widin.encoders import int8

int8.CHANNELS_TURNED_TOGETHER = 1
torch.manual_seed(0)
weight = torch.cat([torch.ones(1, 192), -torch.ones(1, 192), torch.randn(62, 192)])
tokens = torch.cat([torch.full((1, 192), 255), torch.randint(1, 256, (63, 192))]).to(torch.uint8)
packed = int8.rounded_weight(weight)
plain = packed._replace(integers=(weight / packed.scales).round())
torch.testing.assert_close(int8._product(tokens, packed), int8._product(tokens, plain))
"""


@pytest.mark.parametrize("instructions", ["AVX2", "AVX2_VNNI", "AVX512_CORE", "ALL"])
def test_no_sum_overflows_with_any_instructions(instructions):
    """oneDNN reads its limit once in a process."""
    limit = {"ONEDNN_MAX_CPU_ISA": instructions}
    subprocess.run([sys.executable, "-c", LARGEST_PRODUCTS], env=os.environ | limit, check=True)
