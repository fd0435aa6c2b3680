"""`cogo gate`, on a task whose true robustness is known."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
import torch
from markdown_it import MarkdownIt

import cogo_runtime
from cogo_runtime import CogoError
from cogo_runtime.audit.baseline import read_baseline
from support import ROOT, save_checkpoint, stored_files
from tints import TintModel, is_strong, tinted, trained_vit, write_tint_target, write_tints

IMAGES, ROBUST = 60, 24


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    return save_checkpoint(trained_vit(), tmp_path_factory.mktemp("gate") / "vit")


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_tints(tmp_path_factory.mktemp("gate") / "images", IMAGES)


@pytest.fixture
def target(tmp_path):
    return write_tint_target(tmp_path / "build")


@pytest.fixture
def gate(images, target):
    def run(**options):
        defaults = {"target": target, "data": images, "surrogates": TintModel(), "attacks": "mim"}
        criterion = {} if "baseline" in options else {"min_robust": 0.25}
        return cogo_runtime.gate(**defaults | criterion | {"progress": False} | options)

    return run


@pytest.fixture
def baseline(gate, tmp_path):
    assert gate(out=tmp_path / "baseline")
    return tmp_path / "baseline"


class Distracted(TintModel):
    """Right on clean images, but its gradient says nothing of the tint."""

    def forward(self, images):
        stripes = images[:, :, ::2] - images[:, :, 1::2]
        return super().forward(images) + 100 * super().forward(stripes)


def broken(result):
    return [control.name for control in result.controls if not control.held]


@pytest.mark.parametrize(
    ("floor", "status", "tags"), [("25%", 0, []), ("0.9", 1, ["failure"]), ("40%", 3, ["error"])]
)
def test_the_command_exits_by_the_bounds(cogo, vit, images, target, tmp_path, floor, status, tags):
    out = tmp_path / "gate"
    done = cogo(
        *("gate", "--target", target, "--data", images, "--out", out, "--surrogate", vit),
        *("--attack", "cogo:samples=1", "--min-robust", floor),
    )
    assert done.status == status, done.err
    text = " ".join(done.out.split())
    assert re.search(f"withstands 2[4-7] of {IMAGES}", text)
    assert "upper bound" in text
    assert ("more images would settle it" in text) == (status == 3)
    junit = ElementTree.parse(out / "junit.xml")
    assert [each.tag for each in junit.iterfind(".//testcase/*[@message]")] == tags
    verdict = json.loads((out / "gate.json").read_text())["verdict"]
    assert verdict.upper() in (out / "summary.md").read_text()
    assert f"Robustness gate: {verdict}" in (out / "report.html").read_text()
    assert cogo("report", out).status == 0


def test_it_finds_the_true_robustness(gate):
    result = gate()
    assert (result.images, result.clean_correct, result.robust) == (IMAGES, IMAGES, ROBUST)
    assert [each.image for each in result.newly_failing] == [
        f"{n:03}.png" for n in range(IMAGES) if not is_strong(n)
    ]
    assert [(each.images, each.robust) for each in result.classes] == [(20, 8)] * 3
    assert {each.role: each.fooled for each in result.attacks} == {"noise": 0, "transfer": 36}


def test_the_images_that_it_asks_for_do_settle_it(gate, tmp_path):
    (criterion,) = gate(min_robust=0.32).criteria
    assert criterion.verdict == "inconclusive"
    count = IMAGES + criterion.more_images + 4
    assert gate(min_robust=0.32, data=write_tints(tmp_path / "more", count - count % 5))


def test_the_worst_case_is_taken_image_by_image(gate):
    result = gate(
        attacks=["mim:steps=1", "square:queries=150"], float_model=TintModel(), eps="4/255"
    )
    fooled = {each.role: each.fooled for each in result.attacks}
    assert fooled.keys() == {"noise", "transfer", "white-box", "query"}
    assert fooled["white-box"] == IMAGES - result.robust == 36
    assert 0 < fooled["query"] < 36


def test_a_weak_attack_never_passes(gate):
    result = gate(attacks="mim:steps=1,step_scale=0.1")
    assert result.criteria[0].verdict == "pass"
    assert (result.verdict, bool(result), result.exit_status) == ("inconclusive", False, 3)
    assert "better than noise" in broken(result)


def test_an_attack_that_works_only_at_home_never_passes(gate):
    result = gate(surrogates=Distracted())
    worked, tried = result.attacks[-1].own_success
    assert worked == tried > 0
    assert (result.verdict, broken(result)) == ("inconclusive", ["better than noise"])


def test_a_small_lead_over_noise_counts_only_for_a_direct_attack(gate, tmp_path):
    def sturdy(images):
        """Attacks fool it only on the first few weak images."""
        levels = images.float().mean((2, 3))
        grain = images[:, 0].float() - levels[:, :1, None]
        matches = torch.einsum("nhw,khw->nk", grain, grains).argmax(1)
        return torch.where(matches[:, None] < 12, levels, torch.eye(3)[matches % 3])

    grains = torch.stack([torch.tensor(tinted(0, 0, n)[..., 0] - 110.0).float() for n in range(90)])
    options = {"target": sturdy, "data": write_tints(tmp_path / "many", 90)}
    result = gate(**options)
    assert (result.attacks[-1].fooled, broken(result)) == (6, ["better than noise"])
    assert "under transfer attacks alone" in " ".join(str(result).split())
    assert "better than noise" not in broken(gate(float_model=TintModel(), **options))


def test_a_weak_attack_can_still_fail_a_model(gate, tmp_path):
    biased = write_tint_target(tmp_path / "biased", bias=(20, 0, 0))
    result = gate(attacks="mim:steps=1,step_scale=0.1", min_robust=0.9, target=biased)
    assert result.verdict == "fail"
    assert "better than noise" in broken(result)


@pytest.mark.parametrize("factor", [0, float("nan")])
def test_a_useless_gradient_stops_the_gate(gate, baseline, factor):
    class Masked(TintModel):
        def forward(self, images):
            if images.requires_grad:
                images.register_hook(lambda gradient: gradient * factor)
            return super().forward(images)

    with pytest.raises(CogoError, match="gradient"):
        gate(float_model=Masked(), out=baseline)
    assert not (baseline / "junit.xml").exists()


def test_a_wrongly_fed_model_never_passes(gate, tmp_path):
    swapped = write_tint_target(tmp_path / "swapped", settings='channels = "bgr"')
    with pytest.raises(CogoError):
        gate(target=swapped, min_robust=0.05)
    result = gate(target=swapped, min_robust=0.05, preflight=False)
    assert result.verdict == "inconclusive"
    assert "clean accuracy" in broken(result)


def test_one_gate_without_the_preflight_does_not_excuse_the_next(gate, tmp_path):
    options = {"target": write_tint_target(tmp_path, settings='channels = "bgr"')}
    assert "switched off" in " ".join(gate(out=tmp_path / "out", preflight=False, **options).notes)
    with pytest.raises(CogoError, match="--no-preflight"):
        gate(out=tmp_path / "out", **options)


def test_saturated_scores_never_pass_a_query_attack(gate):
    def one_hot(images):
        return torch.eye(3)[images.float().mean((2, 3)).argmax(1)]

    result = gate(target=one_hot, attacks=["mim", "square:queries=20"])
    assert broken(result) == ["square:queries=20 is guided by the scores"]
    assert gate(attacks=["mim", "square:queries=20"])


def test_another_float_model_than_the_targets_never_passes(gate):
    assert broken(gate(float_model=Distracted())) == ["the white-box attack carries over"]


def test_a_limit_that_leaves_out_classes_never_passes(gate, images, tmp_path):
    for path in images.glob("*.png"):
        (folder := tmp_path / "classes" / str(int(path.stem) % 3)).mkdir(
            parents=True, exist_ok=True
        )
        shutil.copy(path, folder)
    result = gate(data=tmp_path / "classes", limit=40)
    assert broken(result) == ["a fair selection"]
    assert "The images cover 2 of the target's 3 classes." in result.notes
    assert gate(limit=40)


def test_a_refused_gate_leaves_no_verdict_and_is_no_baseline(gate, baseline):
    with pytest.raises(CogoError, match="or 60%"):
        gate(min_robust=60, out=baseline)
    assert {path.name for path in baseline.glob("[!.]*.*")} == {"run.json", "gate.previous.json"}
    with pytest.raises(CogoError, match="did not finish"):
        gate(baseline=baseline, max_drop=0.1)
    (baseline / "gate.previous.json").rename(baseline / "gate.json")
    with pytest.raises(CogoError, match="its own baseline"):
        gate(baseline=baseline, max_drop=0.1, out=baseline)
    assert gate(baseline=baseline, max_drop=0.1)


def test_a_copy_of_a_baseline_is_not_taken_for_a_later_build(gate, baseline, tmp_path):
    with pytest.raises(CogoError, match="seed"):
        gate(baseline=baseline, max_drop=0.1, out=tmp_path / "next", seed=1)
    with pytest.raises(CogoError, match="did not finish"):
        gate(baseline=tmp_path / "next", max_drop=0.1)


def test_a_run_serves_as_a_baseline_and_its_files_are_safe(gate, images, target, tmp_path):
    run = tmp_path / "run"
    cogo_runtime.evaluate(images, TintModel(), ["noise", "mim"], target, run)
    assert gate(baseline=run, max_drop=0.1)
    (run / "report.html").write_text("mine")
    with pytest.raises(CogoError, match="not from a gate"):
        gate(out=run)


def test_a_build_with_another_crop_is_attacked_anew(gate, vit, tmp_path):
    first = gate(surrogates=vit, out=tmp_path / "first")
    write_tint_target(tmp_path / "build", settings="crop = 0.8")
    second = gate(surrogates=vit, baseline=tmp_path / "first", max_drop=0.2)
    assert second.attacks[-1].key != first.attacks[-1].key
    assert second.passed


def test_a_new_build_reuses_the_baselines_images(gate, baseline, tmp_path, attacked):
    before = stored_files(baseline)
    write_tint_target(tmp_path / "build", bias=(0.1, 0, 0))
    result = gate(baseline=baseline, max_drop="10%", out=tmp_path / "next")
    assert result.passed
    assert (result.baseline_robust, result.newly_failing) == (ROBUST, [])
    assert attacked == []
    assert stored_files(baseline) == before


def test_a_weaker_build_fails_and_its_images_are_named(gate, baseline, tmp_path):
    def weaker(images):
        """Wrong where the lead is large but has been lowered."""
        levels = images.float().mean((2, 3))
        lead = levels.amax(1, keepdim=True) - levels.median(1, keepdim=True).values
        return (
            torch.where((lead > 20) & (lead < 35) & (levels.argmax(1) > 0)[:, None], -1, 1) * levels
        )

    result = gate(target=weaker, baseline=baseline, max_drop=0.1, out=tmp_path / "next")
    assert result.verdict == "fail"
    lost = [n for n in range(IMAGES) if is_strong(n) and n % 3]
    assert [each.image for each in result.newly_failing] == [f"{n:03}.png" for n in lost]
    assert result.criteria[0].bounds.value == len(lost) / IMAGES
    assert [(each.robust, each.baseline_robust) for each in result.classes] == [
        (0, 8),
        (0, 8),
        (8, 8),
    ]
    assert (tmp_path / "next/report.html").read_text().count("data:image/png") == 24


def test_a_gate_can_be_the_next_ones_baseline(gate, baseline, tmp_path):
    write_tint_target(tmp_path / "build", bias=(0.1, 0, 0))
    second = gate(baseline=baseline, max_drop=0.1, out=tmp_path / "second")
    write_tint_target(tmp_path / "build", bias=(0.2, 0, 0))
    third = gate(baseline=tmp_path / "second", max_drop=0.1, out=tmp_path / "third")
    assert third.passed
    assert third.baseline == second.target != third.target


def test_a_rebuilt_file_is_scored_anew_in_the_same_folder(gate, baseline, tmp_path):
    write_tint_target(tmp_path / "build", bias=(100, 0, 0))
    assert gate(out=baseline, preflight=False).robust == IMAGES / 3


def test_queries_are_made_anew_for_each_build(gate, tmp_path):
    options = {"attacks": "square:queries=20", "limit": 12}
    first = gate(out=tmp_path / "first", **options)
    write_tint_target(tmp_path / "build", bias=(5, 0, 0))
    second = gate(baseline=tmp_path / "first", max_drop=0.1, **options)
    assert second.attacks[-1].key != first.attacks[-1].key
    assert (
        second.attacks[-1].fooled == gate(**options).attacks[-1].fooled > first.attacks[-1].fooled
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"attacks": "mim:steps=1"}, "attacked otherwise"),
        ({"eps": "4/255"}, "attacked otherwise"),
        ({"float_model": TintModel()}, "attacked otherwise"),
        ({"limit": 24}, "images"),
        ({"seed": 1}, "seed"),
        ({"resolution": 40}, "resolution"),
    ],
)
def test_unlike_gates_are_not_compared(gate, baseline, tmp_path, change, cause):
    with pytest.raises(CogoError, match=cause):
        gate(baseline=baseline, max_drop=0.1, out=tmp_path / "next", **change)


def test_a_baseline_with_nothing_to_lose_gives_no_pass(gate, tmp_path):
    assert gate(eps="32/255", out=tmp_path / "broken").robust == 0
    result = gate(eps="32/255", baseline=tmp_path / "broken", max_drop=0.1)
    assert (result.verdict, broken(result)) == ("inconclusive", ["room to drop"])


def test_copies_of_an_image_add_no_confidence(gate, images, tmp_path):
    folder = shutil.copytree(images, tmp_path / "twice")
    with (folder / "labels.csv").open("a") as labels:
        for index in range(IMAGES):
            shutil.copy(folder / f"{index:03}.png", folder / f"copy{index}.png")
            labels.write(f"copy{index}.png,{index % 3}\n")
    assert gate(data=folder).criteria == gate().criteria


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"min_robust": None}, "needs --min-robust"),
        ({"min_robust": 60}, "like 0.6 or 60%"),
        ({"max_drop": 0.1}, "go together"),
        ({"eps": 0}, "nothing is attacked"),
        ({"attacks": "noise"}, "needs an attack"),
        ({"baseline": "nowhere", "max_drop": 0.1}, "nowhere"),
    ],
)
def test_a_gate_that_could_show_nothing_is_refused(gate, options, cause):
    with pytest.raises(CogoError, match=cause):
        gate(**options)


def test_a_gate_needs_labels(gate, images, tmp_path):
    folder = shutil.copytree(images, tmp_path / "bare", ignore=shutil.ignore_patterns("*.csv"))
    with pytest.raises(CogoError, match="needs labels"):
        gate(data=folder)


def test_other_classes_get_the_feature_loss_and_a_map_replaces_it(gate, surrogate_folder, tmp_path):
    result = gate(surrogates=surrogate_folder)
    assert result.attacks[-1].attack == "mim:loss=features"
    assert "uses the feature loss" in " ".join(str(result).split())

    (tmp_path / "map.csv").write_text("label,surrogate_class,name\n0,1,red\n1,2,green\n2,0,blue\n")
    result = gate(surrogates=surrogate_folder, class_map=tmp_path / "map.csv", preflight=False)
    assert result.attacks[-1].attack == "mim"
    assert "from a class map" in " ".join(str(result).split())
    assert {each.name for each in result.classes} == {"red (0)", "green (1)", "blue (2)"}


def test_names_stay_text_and_folders_stay_private(gate, images, tmp_path):
    folder = shutil.copytree(images, tmp_path / "named")
    name = "<img src=x>|[a](b)*c*.png"
    (folder / "002.png").rename(folder / name)
    labels = (folder / "labels.csv").read_text()
    (folder / "labels.csv").write_text(labels.replace("002.png", name))
    (tmp_path / "names.txt").write_text("<script>r</script>\n@green\nblue & ]]>\n")
    out = tmp_path / "out"
    options = {"class_names": tmp_path / "names.txt", "attacks": ["mim", "square:queries=3"]}
    gate(data=folder, out=out, limit=12, skip=48, **options)
    texts = [(out / each).read_text() for each in ("report.html", "summary.md", "junit.xml")]
    for page in (texts[0], MarkdownIt("gfm-like", {"linkify": False}).render(texts[1])):
        assert "&lt;img src=x&gt;|[a](b)*c*.png" in page
        assert "<script>" not in page
    assert not any(str(tmp_path) in text for text in texts)


def test_a_stored_format_1_gate_opens_whole():
    """Never make the fixture again."""
    stored = read_baseline(ROOT / "tests" / "stored" / "gate-1")
    assert [each.role for each in stored.attempts] == ["noise", "transfer", "white-box", "query"]
    assert stored.robust.tolist() == list(map(is_strong, range(10)))


def test_an_exported_surrogate_makes_a_gates_images(gate, vit, tmp_path):
    graph = cogo_runtime.export_surrogate(vit, tmp_path / "vit.onnx")
    assert gate(surrogates=graph).passed
