"""Intervals, formats and exported images."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from PIL import Image

import cogo_runtime as cogo
from cogo_runtime.report.png_export import export_images
from cogo_runtime.report.statistics import wilson_interval
from opened_data import open_data
from support import tiny_vit, write_folder

AWKWARD = "=1+1 | <b>[red]x[/red]</b> *y* _z_ `w` \\"


@given(st.integers(1, 5000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_the_interval_is_wilsons(counts):
    expected = scipy.stats.binomtest(*counts).proportion_ci(method="wilson")
    assert wilson_interval(*counts) == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize("rate", [0.05, 0.4, 0.9])
def test_the_interval_covers_the_true_rate(rate):
    counts = np.random.default_rng(0).binomial(160, rate, 4000)
    intervals = [wilson_interval(count, 160) for count in counts]
    assert 0.93 < np.mean([low <= rate <= high for low, high in intervals]) < 0.975


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    data = write_folder(tmp_path_factory.mktemp("report") / "data", count=6)
    targets = {AWKWARD: tiny_vit(seed=1), "other": tiny_vit(seed=2)}
    return cogo.evaluate(data, tiny_vit(), ["mim"], targets, eps=32 / 255)


def test_json_has_the_promised_fields(report):
    cell = json.loads(report.render("json"))["cells"][0]
    promised = {"surrogate", "attack", "target", "eps", "images", "clean_correct", "asr"}
    promised |= {"asr_low", "asr_high", "asr_all", "white_box", "gradient_passes"}
    assert promised <= cell.keys()
    assert cell["target"] == AWKWARD


def test_csv_holds_the_same_cells_and_no_formula(report):
    rows = list(csv.DictReader(io.StringIO(report.render("csv"))))
    assert [row["target"] for row in rows] == [f"'{AWKWARD}", "other"]
    assert [float(row["asr"]) for row in rows] == [cell.asr for cell in report.cells]


def test_names_stay_text_in_markdown(report):
    tokens = MarkdownIt("commonmark").enable("table").parse(report.render("markdown"))
    inline = [child for token in tokens for child in token.children or ()]
    assert {child.type for child in inline} == {"text"}
    assert AWKWARD in [child.content for child in inline]


def test_the_table_shows_every_name_and_figure_whole(report):
    line = next(line for line in str(report).splitlines() if AWKWARD in line)
    cell = report.cells[0]
    assert f"{cell.fooled} of 6" in line
    assert f"{100 * cell.asr_low:.1f} to {100 * cell.asr_high:.1f}" in line
    assert "mean of 2 targets" in str(report)


def test_exported_images_keep_apart_and_can_be_read_back(tmp_path):
    data = tmp_path / "data"
    names = ["=a.png", "b.jpg", "b.png", "b.png.bmp", "x/c.png", "y/c.png"]
    for index, name in enumerate(names):
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (50, 40), (40 * index,) * 3).save(data / name)
    rows = "".join(f"{name},{index}\n" for index, name in enumerate(names))
    (data / "labels.csv").write_text("filename,label\n" + rows)
    surrogates = {"../up": tiny_vit()}
    cogo.evaluate(data, surrogates, "noise", tiny_vit(), tmp_path / "run", eps=[2 / 255, 4 / 255])

    folders = export_images(tmp_path / "run", tmp_path / "png", with_clean=True)
    assert {folder.relative_to(tmp_path / "png").as_posix() for folder in folders} == {
        "up/noise_eps2",
        "up/noise_eps4",
        "up/clean",
    }
    exported = open_data(tmp_path / "png" / "up" / "noise_eps4")
    assert len(exported.names) == 6
    for pixels, label in zip(exported.load(slice(None), (32, 32)), exported.labels, strict=True):
        assert np.abs(pixels.astype(int) - 40 * label).max() == 4
    assert "\n=" not in Path(exported.label_origin).read_text()


def test_exporting_never_overwrites_other_files(tmp_path, data):
    for seed in (0, 1):
        cogo.evaluate(data, tiny_vit(), "noise", tiny_vit(), tmp_path / str(seed), seed=seed)
    (folder,) = export_images(tmp_path / "0", tmp_path / "png")
    before = (folder / "000.png").read_bytes()
    assert export_images(tmp_path / "0", tmp_path / "png") == [folder]
    with pytest.raises(cogo.CogoError, match="exists with other contents"):
        export_images(tmp_path / "1", tmp_path / "png")
    assert (folder / "000.png").read_bytes() == before
