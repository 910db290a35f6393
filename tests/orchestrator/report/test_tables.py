import csv
import io
import os
import re
from html import unescape
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from orchestrator.report.formats import FORMATS, latex_text, to_csv, to_latex, to_markdown
from orchestrator.report.spreadsheet import as_text
from orchestrator.report.tables import comparison_tables
from orchestrator.storage.results import MethodResult, Spread
from tests.support.sweeps import AWKWARD, make_results

GOLDEN = Path(__file__).with_name("golden")


def row(label, seeds, source, cartoon, sketch, **more):
    std = 0.5 if seeds > 1 else 0
    return MethodResult(
        label=label,
        method="any",
        seeds=seeds,
        source=source,
        source_std=std,
        target=(cartoon + sketch) / 2,
        target_std=std / 5,
        domains={"cartoon": Spread(mean=cartoon, std=2 * std), "sketch": Spread(mean=sketch, std=3 * std)},
        **more,
    )


@pytest.mark.parametrize("suffix", FORMATS)
def test_tables_match_the_golden_files(suffix):
    """After an intended change, WIDIN_WRITE_GOLDEN=1 rewrites them."""
    top = {"Top-k": {"top-5": Spread(mean=97.26, std=0.2), "similarity": Spread(mean=0.3141, std=0.002)}}
    results, _ = make_results(
        targets=("cartoon", "sketch"),
        published={"best": {"target": 81.25, "top-5": 98.0}, "VQGAN+CLIP": {"sketch": 60.1, "clipart": 5.5}},
        published_in="A made-up paper, Table 1",
    )
    results.methods = {
        "best": row("best (widin)", 3, 99.14, 80, 69, details=top, uncropped_images=4),
        "zero_shot": row("zero-shot", 1, 97, 82, 60),
        "lads": row("LADS", 5, 98, 70, 72, told_target=True),
    }
    text = "\n".join(map(FORMATS[suffix], comparison_tables(results))).replace("\r\n", "\n")
    golden = GOLDEN / f"tables.{suffix}"
    if os.environ.get("WIDIN_WRITE_GOLDEN"):
        golden.write_text(text, encoding="utf-8")
    assert text == golden.read_text(encoding="utf-8")


@pytest.mark.parametrize("render", FORMATS.values())
def test_every_format_labels_an_oracle(render):
    assert "oracle" in render(comparison_tables(make_results(selection="oracle")[0])[0])
    assert "oracle" not in render(comparison_tables(make_results()[0])[0])


def test_the_target_mean_needs_several_targets():
    def header(*targets, **changes):
        return comparison_tables(make_results(targets=targets, **changes)[0])[0].header[1:]

    assert header() == ["photo (source)"]
    assert header("art", published={"best": {"target": 1}}) == ["photo (source)", "art", "art (paper)"]
    assert header("art", "sketch") == ["photo (source)", "art", "sketch", "Target mean"]


@pytest.fixture
def awkward():
    methods = {name: (name, 0.5, 1) for name in AWKWARD} | {"best": ("[x](y) `z` ~~w~~ ± 1", 0.5, 1)}
    return comparison_tables(make_results(targets=AWKWARD, methods=methods, selection_note="<b>_a_")[0])[0]


def test_names_stay_text_in_markdown(awkward):
    page = MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(to_markdown(awkward))
    assert set(re.findall(r"<(\w+)", page)) == {
        "h3",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "strong",
    }
    assert list(map(unescape, re.findall(r"<th [^>]*>(.*)</th>", page))) == awkward.header
    assert list(map(unescape, re.findall(r'<td style="text-align:left">(.*)</td>', page))) == [
        cells[0] for cells in awkward.rows
    ]


def test_names_stay_text_in_csv(awkward):
    header, *rows = csv.reader(io.StringIO(to_csv(awkward)))
    expected = ["<script>alert(1)</script>", "'=1+1", "a_b & c%", "$\\oops{$", "猫 | *x*"]
    assert header[2:7] == expected
    assert [cells[0] for cells in rows] == [*expected, "[x](y) `z` ~~w~~ ± 1"]


def test_names_stay_text_in_latex(awkward):
    lines = [line for line in to_latex(awkward).splitlines() if line.endswith(r" \\")]
    assert {len(re.split(r"(?<!\\)&", line)) for line in lines} == {len(awkward.header)}
    assert [line.split(" & ")[0] for line in lines[1:5]] == [
        r"\textless{}script\textgreater{}alert(1)\textless{}/script\textgreater{}",
        "=1+1",
        r"a\_b \& c\%",
        r"\$\textbackslash{}oops\{\$",
    ]
    assert latex_text("[a]--b\n\n^#") == r"{[}a{]}-{}-b \textasciicircum{}\#"


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-1+2", "@SUM(A1)", "\t=1", "  =1", "\r=1"])
def test_a_formula_becomes_text(cell):
    assert as_text(cell) == f"'{cell}"


@pytest.mark.parametrize("cell", ["dog", "", "a=b", "-1.5", -2, 1e-7])
def test_other_cells_are_left_alone(cell):
    assert as_text(cell) == str(cell)
