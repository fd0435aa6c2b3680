"""Targeted runs and their goals."""

from collections import Counter
from dataclasses import replace

import pytest
import torch

from cogo_engine.errors import CogoError
from cogo_runtime import api
from cogo_runtime.data.goals import choose_goals
from cogo_runtime.report.png_export import export_images
from cogo_runtime.run.store import RunStore
from opened_data import open_data
from support import CLASSES, make_images, normalise, tiny_vit

STRONG = {"attacks": "mim:steps=20,step_scale=3", "eps": "64/255"}


@pytest.fixture
def evaluate(data, surrogate_folder, tmp_path):
    defaults = {
        "surrogates": surrogate_folder,
        "targets": surrogate_folder,
        "attacks": "mim:steps=1",
        "out": tmp_path / "run",
        "backend": "torch",
        "precision": "fp32",
    }
    return lambda **options: api.evaluate(data, **defaults | options)


def write_goals(data, goals, column="targeted_label"):
    rows = "".join(f"{index:03}.png,{index},{goal}\n" for index, goal in enumerate(goals))
    (data / "labels.csv").write_text(f"filename,label,{column}\n{rows}")


def test_the_surrogate_is_led_to_the_label_files_goals(evaluate, data, tmp_path):
    goals = [9, 8, 7, 6, 5, 4]
    write_goals(data, goals)
    manifest = evaluate(targeted=True, **STRONG).run
    store, (target,) = RunStore(tmp_path / "run"), manifest.targets.values()
    assert manifest.data.goals == "the label file"
    assert store.read_goals(manifest).tolist() == goals
    answers = store.read_predictions(manifest, target.scores_key, manifest.sets[0].key)
    assert answers.tolist() == goals


def test_target_class_overrides_the_column_and_needs_no_labels(data):
    write_goals(data, [9] * 6, column="Target")
    assert choose_goals(open_data(data, with_goals=True), CLASSES, 0, None).classes == [9] * 6
    assert choose_goals(open_data(data, with_goals=True), CLASSES, 0, 0).classes == [0] * 6
    (data / "labels.csv").unlink()
    assert choose_goals(open_data(data, with_goals=True), CLASSES, 0, 7).classes == [7] * 6
    with pytest.raises(CogoError, match="--targeted needs labels"):
        choose_goals(open_data(data, with_goals=True), CLASSES, 0, None)


def test_drawn_goals_are_even_over_the_other_classes(data):
    many = replace(open_data(data), hashes=list(map(str, range(900))), labels=[3] * 900)
    counts = Counter(choose_goals(many, CLASSES, 0, None).classes)
    assert set(counts) == set(range(CLASSES)) - {3}
    assert min(counts.values()) > 70


def test_a_drawn_goal_depends_on_the_seed_and_not_on_other_images(data):
    goals = choose_goals(open_data(data), 1000, 0, None).classes
    assert choose_goals(open_data(data, skip=2, limit=3), 1000, 0, None).classes == goals[2:5]
    assert choose_goals(open_data(data), 1000, 1, None).classes != goals


@pytest.mark.parametrize(
    ("goals", "options", "message"),
    [
        ([1, 2, 3, 4, 5, 10], {}, r"labels.csv, line 7: '005.png' has the goal 10"),
        ([1, 2, "cat", 4, 5, 6], {}, r"labels.csv, line 4"),
        (range(6), {}, "goal is its own label"),
        ([9] * 6, {"target_class": 10}, "--target-class 10 is out of range"),
        ([9] * 6, {"target_class": -1}, "target_class = -1"),
        ([9] * 6, {"surrogates": [tiny_vit(), tiny_vit(num_classes=11)]}, "cannot share goals"),
    ],
)
def test_bad_goals_are_refused_and_leave_nothing(goals, options, message, evaluate, data, tmp_path):
    write_goals(data, goals)
    with pytest.raises(CogoError, match=message):
        evaluate(targeted=True, **options)
    assert not (tmp_path / "run").exists()


def test_an_untargeted_run_ignores_the_column(evaluate, data):
    write_goals(data, ["cat"] * 6)
    assert evaluate().run.data.goals is None


def test_images_with_other_goals_never_mix(evaluate, tmp_path):
    kinds = [{}, {"targeted": True}, {"target_class": 7}, {"target_class": 8}]
    runs = [evaluate(out=tmp_path / str(n), **kind).run for n, kind in enumerate(kinds)]
    assert len({run.sets[0].key for run in runs}) == len(kinds)
    for folder, kind in ((0, 1), (1, 0), (2, 3)):
        with pytest.raises(CogoError, match="other goals"):
            evaluate(out=tmp_path / str(folder), **kinds[kind])
    assert evaluate(out=tmp_path / "1", targeted=True).run.sets == runs[1].sets


def test_without_labels_a_target_must_still_have_the_goals_classes(evaluate, data):
    (data / "labels.csv").unlink()
    other = tiny_vit(num_classes=11)
    with pytest.raises(CogoError, match="has 11 classes"):
        evaluate(target_class=1, targets=other)


@pytest.mark.parametrize(("goals", "expected"), [([9, 2, 5], [9, 2, 5]), (0, [0, 0, 0])])
def test_attack_takes_a_goal_for_each_image_or_one_for_all(goals, expected):
    model = tiny_vit()
    adversarial = api.attack(
        make_images(3), [1, 1, 1], model, STRONG["attacks"], STRONG["eps"], target_labels=goals
    )
    with torch.no_grad():
        assert model(normalise(model, adversarial / 255)).argmax(1).tolist() == expected


@pytest.mark.parametrize("goals", [[1, 2], [1, 2, 10], 0.5])
def test_attack_refuses_bad_goals(goals):
    with pytest.raises(CogoError, match="target_labels"):
        api.attack(make_images(3), None, tiny_vit(), "mim", target_labels=goals)


@pytest.mark.parametrize(
    ("option", "source"), [("--targeted", "a seeded draw"), ("--target-class=0", "class 0")]
)
def test_the_command_records_where_the_goals_came_from(
    option, source, cogo, data, surrogate_folder, tmp_path
):
    models = ["--surrogate", surrogate_folder, "--target", surrogate_folder, "--backend=torch"]
    cogo("run", "--data", data, *models, "--attack=noise", option, "--out", tmp_path / "run")
    assert RunStore(tmp_path / "run").read_manifest().data.goals == source


def test_exported_images_keep_their_goals(evaluate, data, tmp_path):
    write_goals(data, [9, 8, 7, 6, 5, 4])
    evaluate(targeted=True)
    (folder,) = export_images(tmp_path / "run", tmp_path / "png")
    assert (folder / "labels.csv").read_text() == (data / "labels.csv").read_text()


def test_a_report_without_a_folder_still_has_its_pictures(evaluate):
    report = evaluate(targeted=True, out=None)
    assert [each.images for each in report.quality] == [6]
    assert "data:image/" in report.render("html")


def test_leading_a_target_to_the_true_class_is_no_success(evaluate, data):
    plain = evaluate(out=None).rows[0]
    ((answers, _),) = plain.answers.values()
    goal = next(label for label in range(6) if answers[label] != label)
    (cell,) = evaluate(target_class=goal, **STRONG).cells
    assert cell.goal_eligible == (answers != goal).sum() - 1
