"""The paper's experiments, its figures beside ours, and dry runs."""

import itertools
import json
import re
from types import SimpleNamespace

import huggingface_hub as hub
import pytest

from cogo_engine.errors import CogoError
from cogo_runtime import api
from cogo_runtime.attacks.presets import parse_attack
from cogo_runtime.models.timm_names import pinned_name
from cogo_runtime.paper.experiments import EXPERIMENTS
from cogo_runtime.paper.lineup import choose_lineup
from cogo_runtime.paper.models import MODELS
from cogo_runtime.report.published import published_figures, replacement_notes
from cogo_runtime.run import plan, probe, shards
from cogo_runtime.run.manifest import DataRecord, Manifest
from support import SHARED_DATA

WITHOUT_FILE = ["Res-101", "Inc-v3-ens3", "Inc-v3-ens4"]


@pytest.fixture(autouse=True)
def no_hub(monkeypatch, tmp_path):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def run(cogo, data, tmp_path):
    return lambda *more: cogo("run", "--data", data, "--out", tmp_path / "run", *more)


@pytest.fixture
def small_lineup(surrogate_folder, target_folder):
    skips = [f"--skip-model={name}" for name in MODELS if name not in ("Visformer-S", "Inc-v3")]
    replacements = [
        f"--replace=visformer_small={surrogate_folder}",
        f"--replace=incv3={target_folder}",
    ]
    return [*skips, *replacements, "--limit=2", "--backend=torch"]


@pytest.mark.real
@pytest.mark.parametrize("table", range(1, 10))
def test_the_shipped_figures_are_the_papers(table):
    text = (SHARED_DATA.parent / "paper.txt").read_text()
    body = re.search(rf"^Table {table}:.*\n\n((?:.+\n)+)", text, re.MULTILINE)[1]
    lines = [re.sub(r" \(\+.*?\)", "", line).split("\t") for line in body.splitlines()]
    printed = [cells for cells in lines if re.fullmatch(r"[\d.]+", cells[-1])]
    for cells, row in zip(printed, EXPERIMENTS[f"paper-table{table}"].rows(), strict=True):
        count = len(row.figures)
        assert [float(c) / 100 for c in cells[-count:]] == pytest.approx([*row.figures.values()])
        if table not in (1, 2, 4):
            assert list(map(float, re.findall(r"=([^,]+)", row.attack))) == [
                float(cell) for cell in cells[:-count]
            ]


def test_every_model_is_pinned_or_needs_a_file():
    assert [name for name, model in MODELS.items() if not model.weights] == WITHOUT_FILE
    assert all(pinned_name(m.weights) == m.weights for m in MODELS.values() if m.weights)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_row_is_another_attack(name):
    attacks = EXPERIMENTS[name].attacks().values()
    assert len({parse_attack(text).name for text in attacks}) == len(attacks)


def with_table1s_rates(preset, skip=(), levels=8, label_file="labels.csv", unfinished=None):
    """The figures of a run in which cogo scores what Table 1 says, by row and column."""
    data = DataRecord(
        folder="",
        label_file=label_file,
        skip=0,
        limit=None,
        images=1000,
        images_hash="",
        shard_images=20,
    )
    manifest = Manifest(seed=0, data=data)
    files = {name: name for name in WITHOUT_FILE}
    lineup = choose_lineup(EXPERIMENTS[preset], skip, files)
    plan.add_preset(manifest, lineup, [levels], [*lineup.surrogates], [*lineup.targets])
    cells = [
        SimpleNamespace(
            surrogate=row.surrogates[0],
            attack=row.attack,
            eps_levels=levels,
            target=target,
            asr_all=rate,
            white_box=target == row.surrogates[0],
        )
        for row in EXPERIMENTS["paper-table1"].rows()
        for target, rate in row.figures.items()
        if target != unfinished
    ]
    return {(f.surrogate, f.row, f.column): f for f in published_figures(manifest, cells)}


@pytest.mark.parametrize(
    ("preset", "surrogate", "row", "columns"),
    [
        ("paper-table1", "CaiT-S/24", "TGR", list(MODELS)),
        ("paper-table2", "Visformer-S and DeiT-B", "CE and IS", ["ViTs", "CNNs"]),
        ("paper-table3", "ViT-B/16", "gamma=1", list(MODELS)),
        ("paper-table4", "Visformer-S", "qkv", ["ViTs", "CNNs"]),
        ("paper-table5", "Visformer-S", "pairs=5", ["ViTs", "CNNs"]),
        ("paper-table7", "Visformer-S", "MI=0.5 corr=0.7", ["ViTs", "CNNs"]),
        ("paper-table8", "DeiT-B", "c=0.1", ["ViTs", "CNNs", "Defended CNNs", "Average"]),
    ],
)
def test_table_1_gives_the_other_tables_default_rows(preset, surrogate, row, columns):
    """This is the evidence for the inferred surrogates, and for how the paper takes its means."""
    figures = with_table1s_rates(preset)
    for column in columns:
        figure = figures[surrogate, row, column]
        assert figure.ours == pytest.approx(figure.paper, abs=6e-5)


def test_only_the_papers_models_and_settings_are_like_for_like():
    def vits(**changes):
        return with_table1s_rates("paper-table8", **changes)["DeiT-B", "c=0.1", "ViTs"]

    assert vits().like_for_like
    assert vits(skip=["Inc-v3"]).like_for_like
    assert not vits(label_file=None).like_for_like
    assert not vits(levels=16).like_for_like
    assert "16/255" in vits(levels=16).table
    assert not vits(skip=["TNT-S"]).like_for_like
    assert vits(skip=["TNT-S"]).ours == pytest.approx((87.6 + 96.0 + 73.9 + 96.4) / 400)
    assert vits(unfinished="TNT-S").ours is None
    assert not with_table1s_rates("paper-table8")["DeiT-B", "c=0.1", "CNNs"].like_for_like
    assert not any(f.like_for_like for f in with_table1s_rates("paper-table9").values())


def test_a_preset_runs_with_replacements_and_the_report_names_them(
    run, small_lineup, surrogate_folder, target_folder, tmp_path
):
    result = run("--preset=Paper-Table6", *small_lineup, "--attack=noise", "--format=json")
    assert result.status == 0
    report = api.load_report(tmp_path / "run")
    assert [cell.attack for cell in report.cells] == ["cogo:pairs=50"] * 2 + ["noise"] * 2
    figures = published_figures(report.run, report.cells)
    assert [figure.ours for figure in figures[:4]] == [None, report.cells[1].asr_all, None, None]
    added = figures[5]
    assert (added.row, added.ours, added.paper) == ("noise", report.cells[3].asr_all, None)
    assert "/ 69.05" in report.render()
    assert not any(figure.like_for_like for figure in figures)

    notes = " ".join(replacement_notes(report.run))
    assert f"Visformer-S is replaced by {surrogate_folder}." in notes
    assert f"Inc-v3 is replaced by {target_folder}." in notes
    assert all(name in notes for name in MODELS)
    assert set(replacement_notes(report.run)) <= set(json.loads(result.out)["notes"])


def test_a_file_and_python_give_the_same_preset(
    cogo, data, surrogate_folder, tmp_path, monkeypatch
):
    skips = [name for name in MODELS if name != "Visformer-S"]
    (tmp_path / "mine").symlink_to(surrogate_folder)
    (tmp_path / "preset.toml").write_text(
        f"preset = 'paper-table6'\ndata = 'data'\nout = 'run'\nlimit = 1\nskip_models = {skips}\n"
        "backend = 'torch'\n[replace]\nVisformer-S = 'mine'\n"
    )
    assert cogo("run", tmp_path / "preset.toml").status == 0
    first = api.load_report(tmp_path / "run").run

    monkeypatch.delattr(shards, "attack_images")
    lineup = {"skip_models": skips, "replace": {"Visformer-S": tmp_path / "mine"}}
    again = api.evaluate(
        data, out=tmp_path / "run", preset="paper-table6", limit=1, backend="torch", **lineup
    )
    assert again.run.presets == first.presets
    assert first.presets[0].replaced == {"Visformer-S": str(tmp_path / "mine")}


def test_every_missing_model_is_named_at_once(run, tmp_path):
    result = run("--preset=paper-table1", "--skip-model=TNT-S")
    assert result.status == 2
    assert set(re.findall(r"^  (\S+):", result.err, re.MULTILINE)) == MODELS.keys() - {"TNT-S"}
    assert "--replace NAME=MODEL" in result.err
    assert not (tmp_path / "run").exists()


def test_a_model_that_the_hub_offers_is_not_missing(data, monkeypatch):
    def metadata(url):
        if "cait" in url:
            raise OSError("403 Forbidden")

    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub, "get_hf_file_metadata", metadata)
    with pytest.raises(CogoError) as raised:
        api.evaluate(data, preset="paper-table3", skip_models=WITHOUT_FILE)
    (line,) = re.findall(r"^  .*", str(raised.value), re.MULTILINE)
    assert "CaiT-S/24" in line
    assert "403 Forbidden" in line


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--preset=table1"], "Did you mean 'paper-table1'"),
        (["--surrogate=resnet18"], "--replace ViT-B/16=MODEL"),
        (["--sweep=steps=1,2"], "Remove --sweep"),
        (["--targeted"], "untargeted"),
        (["--target-class=0"], "untargeted"),
        (["--skip-model=vgg"], "no model 'vgg'"),
        (["--skip-model=vit-b/16"], "no surrogate"),
        (["--skip-model=TNT-S", "--replace=tnt-s=resnet18"], "more than once"),
        (["--replace=TNT-S"], "like ViT-B/16=vit_small"),
        (["--replace=TNT-S=absent.onnx"], "absent.onnx: no such model"),
        (["--replace=Visformer-S=visformer_small.in1k"], "already"),
        (["--dry-run", "--format=csv"], "table or JSON"),
    ],
)
def test_options_that_conflict_with_a_preset_are_refused(options, message, run):
    result = run("--preset=paper-table3", *options)
    assert result.status == 2
    assert message in result.err


def test_replacing_needs_a_preset(run):
    result = run("--surrogate=resnet18", "--target=resnet18", "--skip-model=TNT-S")
    assert "Add --preset" in result.err


def test_list_shows_presets_and_their_weights(cogo):
    listing = cogo("list", "presets").out
    assert all(name in listing for name in (*EXPERIMENTS, *MODELS))
    assert re.search(r"Res-101 .*local file", listing)


def test_a_dry_run_counts_only_new_work_and_writes_nothing(
    run, surrogate_folder, target_folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(probe, "perf_counter", itertools.count().__next__)  # a second a reading
    monkeypatch.setenv("COGO_CACHE", str(tmp_path / "cache"))
    first = [f"--surrogate={surrogate_folder}", f"--target={target_folder}", "--batch-size=2"]
    first.append("--attack=mim:steps=3")

    def dry(*more):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        plan = json.loads(run(*first, *more, "--dry-run", "--format=json").out)
        assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
        work = [(cell["images_to_attack"], cell["images_to_score"]) for cell in plan["cells"]]
        return work, plan["attack_seconds"], plan["scoring_seconds"]

    # Two inputs a second: 6 images of 3 passes, then 6 clean and 6 adversarial images to score.
    assert dry() == ([(6, 6)], 9, 6)
    assert run(*first, "--backend=torch").status == 0
    assert dry("--backend=torch") == ([(0, 0)], 0, 0)
    assert dry("--backend=onnxruntime") == ([(0, 6)], 0, 6)
    assert dry("--backend=torch", "--attack=mim:steps=1") == ([(0, 0), (6, 6)], 3, 3)
    assert "seed 0" in run(*first, "--seed=1", "--dry-run").err


def test_a_dry_run_lists_missing_weights_and_times_stand_ins(run, monkeypatch):
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("it went online"))
    skips = [f"--skip-model={name}" for name in MODELS if name not in ("Visformer-S", "Res-101")]
    replacement = "--replace=Visformer-S=test_vit"
    result = run("--preset=paper-table6", *skips, replacement, "--dry-run", "--batch-size=2")
    assert re.search(r"test_vit\S+ +cogo:pairs=50 +8/255 +200 +6 +1 of 1", result.out)
    assert re.search(r"Weights to download.*\n  test_vit", result.out)
    assert re.search(r"--skip-model for:\n  Res-101\n", result.out)
    assert not hub.constants.HF_HUB_OFFLINE
