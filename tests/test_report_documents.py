"""The HTML page and the LaTeX tables."""

import base64
import csv
import io
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image

from cogo_runtime.paper.experiments import find_experiment
from cogo_runtime.report.formats import FORMATS
from cogo_runtime.report.privacy import path_hider
from cogo_runtime.run.manifest import PresetRecord
from scripted_runs import ScriptedRun, first

MARKUP = "</td><script>document.title='x'</script><img src=x>&amp;\"'"
TEX = r"[1] \input{x} 50% $a_b^c$ #1 & ~ <|> a--b"
FOREIGN = "=modèle 模型"
FILE = "<i>größe</i> & 猫.png"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    names = [FILE, *(f"{index}.png" for index in range(1, 20))]
    run = ScriptedRun(tmp_path_factory.mktemp("run"), 20, names=names)
    surrogate = "/home/alice/models/mine.safetensors"
    run.surrogate(surrogate)
    families = {MARKUP: "vit", TEX: "cnn", FOREIGN: "cnn", surrogate: "vit", "last": "defended"}
    for name, family in families.items():
        run.target(name, family)
    for steps in (10, 2, 5):
        answers = dict.fromkeys(families, first(2 * steps - 3, 20))
        run.attack(f"cogo:steps={steps}", answers, surrogate, passes=steps, steps=steps)
    run.attack(TEX, dict.fromkeys(families, first(0, 20)), surrogate, passes=0)
    return run.report()


@pytest.fixture(scope="module")
def page(report, tmp_path_factory):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("no Chromium on PATH")
    from playwright.sync_api import sync_playwright

    path = tmp_path_factory.mktemp("page") / "report.html"
    path.write_text(report.render("html"), encoding="utf-8")
    with sync_playwright() as playwright:
        # Playwright itself turns off the sandbox and the browser's background networking.
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        page = browser.new_page(offline=True)
        page.events = []
        page.on("request", lambda request: page.events.append(request.url))
        page.on("console", lambda message: page.events.append(message.text))
        page.goto(path.as_uri())
        yield page
        browser.close()


def test_the_page_needs_no_other_file(page):
    assert [event for event in page.events if not event.startswith("data:")] == [page.url]
    assert set(page.evaluate("[...document.images].map(image => image.naturalWidth)")) == {16}


def test_names_stay_text_on_the_page(page):
    assert page.locator("script, i, img[src=x]").count() == 0
    headers = page.locator(".matrix thead th").all_text_contents()
    assert headers[-5:] == [MARKUP, "mine.safetensors", TEX, FOREIGN, "last"]
    assert page.locator(".file").first.text_content() == FILE


def test_the_heat_map_darkens_with_the_rate(page):
    cells = page.locator(".matrix td:nth-child(2)")
    assert [text.split()[0] for text in cells.all_inner_texts()] == ["85.0", "5.0", "35.0", "0.0"]
    colours = cells.evaluate_all("all => all.map(c => getComputedStyle(c).backgroundColor)")
    light = [sum(map(int, re.findall(r"\d+", colour))) for colour in colours]
    assert light[0] < light[2] < light[1] < light[3]


def test_a_curves_points_lie_at_their_values(page):
    def centre(locator, start, extent):
        box = locator.bounding_box()
        return box[start] + box[extent] / 2

    plot = page.locator("#sweeps .plot")
    point = plot.locator("g > g").nth(2)  # 85% at 10 steps
    ticks = {text: plot.get_by_text(text, exact=True).first for text in ("10", "0", "100")}
    assert centre(point, "x", "width") == pytest.approx(centre(ticks["10"], "x", "width"), abs=1)
    bottom, top = (centre(ticks[text], "y", "height") for text in ("0", "100"))
    assert centre(point, "y", "height") == pytest.approx(bottom + 0.85 * (top - bottom), abs=2)


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_the_screen(page, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def decode(picture):
    return np.array(Image.open(io.BytesIO(base64.b64decode(picture)))).transpose(2, 0, 1)


def test_the_gallery_shows_one_image_at_each_step_count(tmp_path):
    run = ScriptedRun(tmp_path, 3)
    run.surrogate("S", classes=1000)
    attacked = {
        steps: run.attack(f"m:steps={steps}", {"resnet18.a1_in1k": [0, 0, answer]}, steps=steps)
        for steps, answer in ((10, 1), (2, 0))
    }
    (strip,) = run.report().gallery
    clean, early, late = tiles = strip.examples[2].tiles
    assert [tile.title for tile in tiles] == ["Clean", "steps=2", "steps=10"]
    for tile, pixels in zip(tiles, (run.clean, attacked[2], attacked[10]), strict=True):
        assert np.array_equal(decode(tile.picture), pixels[2])
    assert np.array_equal(decode(late.difference), np.where(attacked[10] > run.clean, 248, 8)[2])
    answers = [(a.name, a.success) for t in (clean, early, late) for a in t.answers.values()]
    assert answers == [("tench (0)", False), ("tench (0)", False), ("goldfish (1)", True)]


def test_many_attacks_keep_the_documents_short(tmp_path):
    run = ScriptedRun(tmp_path, 10, size=8)
    for index in range(42):
        run.attack(f"m{index // 6}:n={index}", {"T": first(index % 10, 10)}, n=index)
    report = run.report()
    assert sum(pair.target == "T" for pair in report.comparisons) == 42 * 41 / 2
    assert str(report).count("black-box mean") == 41
    (strip,) = report.gallery
    assert [tile.title[:2] for tile in strip.examples[0].tiles[1:]] == [f"m{n}" for n in range(6)]
    assert "(6 of 42)" in strip.title
    assert report.render("latex").count(r"\begin{table*}") == 4


def test_the_page_is_the_same_in_every_process(tmp_path, python):
    run = ScriptedRun(tmp_path, 4)
    for steps in (1, 2):
        run.attack(f"m:steps={steps}", dict.fromkeys("ABC", first(steps, 4)), steps=steps)
    expected = run.report().render("html")
    script = "import cogo_runtime as c, sys; print(c.load_report(sys.argv[1]).render('html'))"
    assert python("-c", script, tmp_path, PYTHONHASHSEED="1").out == expected + "\n"


@pytest.mark.parametrize("format", ["html", "latex"])
def test_published_formats_name_no_folder_of_the_users(report, format):
    text = re.sub(r'base64,[^"]*|<wbr>', "", report.render(format))
    assert "mine.safetensors" in text
    assert "alice" not in text


def test_shortened_paths_keep_models_apart(tmp_path):
    run = ScriptedRun(tmp_path, 1)
    expected = {
        "/home/alice/old/m.onnx": "old/m.onnx",
        "/home/alice/m.onnx": "~/m.onnx",
        "m.onnx": "m.onnx",
        "/a/x/k.onnx": "x/k.onnx (1)",
        "/b/x/k.onnx": "x/k.onnx (2)",
        r"C:\Users\Alice Smith\w.onnx": "w.onnx",
        "/srv/alice/one+/srv/alice/two": "one+two",
        "google/vit-base": "google/vit-base",
    }
    for name in expected:
        run.target(name)
    hide = path_hider(run.manifest)
    assert {name: hide(name) for name in expected} == expected
    assert hide("See /home/bob/x, or 1 / 2.") == "See ~/x, or 1 / 2."


def test_names_stay_text_in_csv(report):
    targets = [row["target"] for row in csv.DictReader(io.StringIO(report.render("csv")))]
    assert targets[:3] == [MARKUP, TEX, f"'{FOREIGN}"]


def test_names_stay_text_in_latex(report):
    latex = report.render("latex")
    assert (
        r"{[}1{]} \textbackslash{}input\{x\} 50\% \$a\_b\textasciicircum{}c\$ \#1 \& "
        r"\textasciitilde{} \textless{}\textbar{}\textgreater{} a-{}-b & 0 & "
    ) in latex
    assert r"=modèle {\ifdefined\Umathchar 模\else[U+6A21]\fi}" in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="no pdflatex")
@pytest.mark.skipif(not shutil.which("pdftotext"), reason="no pdftotext")
@pytest.mark.parametrize("preamble", ["", r"\newcommand{\cogointervals}[1]{}"])
def test_the_latex_compiles(report, tmp_path, preamble):
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}" + preamble
    source = start + r"\begin{document}" + report.render("latex") + r"\end{document}"
    (tmp_path / "a.tex").write_text(source, encoding="utf-8")
    for command in (["pdflatex", "-interaction=nonstopmode", "a.tex"], ["pdftotext", "a.pdf"]):
        subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    text = (tmp_path / "a.txt").read_text(encoding="utf-8")
    assert "85.0" in text
    assert r"\input{x}" in text
    assert ("94.8" in text) == ("interval" in text) == (not preamble)


def test_every_format_shows_the_papers_figure_and_names_the_replacement(tmp_path):
    rows = find_experiment("paper-table1").rows()
    row = next(iter(rows))
    (surrogate,), (column, paper) = row.surrogates, list(row.figures.items())[1]
    run = ScriptedRun(tmp_path, 20)
    run.attack("mim", {"stand-in": first(7, 20)})
    preset = PresetRecord(
        name="paper-table1",
        surrogates={surrogate: "S"},
        targets={column: "stand-in"},
        attacks={each.label: "mim" for each in rows},
        levels=[8],
        replaced={column: "stand-in"},
        skipped=[],
    )
    run.manifest.presets.append(preset)
    report = run.report()
    marks = {"table": "!", "markdown": "!", "latex": r"\textsuperscript{\dag}", "html": "‡"}
    for format, mark in marks.items():
        text = report.render(format)
        assert f"35.0{mark} / {100 * paper:.1f}" in text
        assert f"{column} is replaced by stand-in" in text
    values = json.loads(report.render("json"))
    assert (0.35, paper) in [(each["ours"], each["paper"]) for each in values["published"]]
    assert any("replaced by stand-in" in note for note in values["notes"])


@pytest.mark.parametrize(
    "answers", [{"T": None}, {"T": first(1, 4), "U": None}, {"S": first(1, 4), "U": None}]
)
def test_an_unfinished_run_renders_and_has_no_mean(tmp_path, answers):
    run = ScriptedRun(tmp_path, 4)
    for steps in (1, 2):
        run.attack(f"m:steps={steps}", answers, passes=steps, steps=steps)
    report = run.report()
    assert report.means == []
    for format in FORMATS.keys() - {"csv"}:
        assert "This run is unfinished" in report.render(format)


def test_a_target_with_nothing_right_renders(tmp_path):
    run = ScriptedRun(tmp_path, 4)
    run.target("T", clean=[1] * 4)
    for steps in (1, 2):
        run.attack(f"m:steps={steps}", {"T": [1] * 4}, passes=steps, steps=steps)
    for format in ("table", "markdown", "latex", "html"):
        assert "n/a" in run.report().render(format)
