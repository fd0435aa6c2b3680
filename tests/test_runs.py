"""`evaluate`, `score` and the run store."""

import json
import shutil
from functools import partial
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from torch import nn

import cogo_runtime as cogo
from cogo_engine.hashing import hash_weights
from cogo_runtime.report.png_export import export_images
from cogo_runtime.run import shards
from support import (
    CLASSES,
    ROOT,
    make_images,
    normalise,
    save_checkpoint,
    stored_files,
    tiny_vit,
    write_folder,
)

QUICK = "cogo:samples=2,steps=2"


@pytest.fixture
def evaluate(data, surrogate_folder, target_folder, tmp_path):
    defaults = {
        "data": data,
        "surrogates": [surrogate_folder],
        "attacks": [QUICK],
        "targets": [target_folder],
        "out": tmp_path / "run",
        "backend": "torch",
        "device": "cpu",
        "precision": "fp32",
    }
    return lambda **options: cogo.evaluate(**defaults | options)


def scripted(clean_answers, adversarial_answers):
    """A target that knows the test images by sight, and answers as told."""
    known = make_images(len(clean_answers)).int()

    def answer(images):
        distance, index = (images[:, None] - known).abs().amax((2, 3, 4)).min(1)
        answers = torch.tensor([clean_answers, adversarial_answers])[(distance > 0).long(), index]
        return nn.functional.one_hot(answers, CLASSES).numpy()

    return answer


def test_rates_match_a_count_by_hand(evaluate):
    # Labels are 0 to 5. Four are right when clean; one of those is fooled; one error is mended.
    (cell,) = evaluate(targets=[scripted([0, 1, 2, 3, 9, 9], [9, 1, 2, 3, 9, 5])]).cells
    assert (cell.images, cell.clean_correct, cell.fooled, cell.adversarial_wrong) == (6, 4, 1, 2)
    assert (cell.asr, cell.asr_all) == (1 / 4, 2 / 6)
    assert (cell.asr_low, cell.asr_high) == pytest.approx((0.0456, 0.6994), abs=1e-4)
    assert (cell.eps, cell.gradient_passes, cell.reference) == (8 / 255, 4, "labels")


def test_without_labels_each_targets_clean_prediction_is_the_reference(evaluate, data):
    (data / "labels.csv").unlink()
    report = evaluate(targets=[scripted([0, 1, 2, 3, 9, 9], [9, 1, 2, 3, 9, 5])])
    (cell,) = report.cells
    assert (cell.clean_correct, cell.fooled, cell.reference) == (6, 2, "clean predictions")
    for format in ("table", "json", "csv", "markdown"):
        assert "clean prediction" in report.render(format)


def test_a_target_with_nothing_right_has_no_rate(evaluate):
    report = evaluate(targets=[scripted([9] * 6, [9] * 6)])
    assert (report.cells[0].asr, report.cells[0].asr_low, report.means) == (None, None, [])
    assert "only 0 of 6 clean images right" in str(report)


def test_white_box_cells_are_marked_and_stay_out_of_means(evaluate, surrogate_folder, data):
    (data / "labels.csv").unlink()
    targets = {
        "same file": surrogate_folder,
        "same module": tiny_vit(),
        "half": scripted([0] * 6, [0, 0, 0, 1, 1, 1]),
        "none": scripted([0] * 6, [0] * 6),
    }
    report = evaluate(targets=targets, attacks=["mim"])
    assert [cell.white_box for cell in report.cells] == [True, True, False, False]
    assert report.cells[0].fooled == report.cells[1].fooled > 3
    assert [(mean.targets, mean.asr) for mean in report.means] == [(["half", "none"], 0.25)]


def test_a_run_is_the_product_of_its_options(evaluate, surrogate_folder, target_folder):
    report = evaluate(
        surrogates=[surrogate_folder, target_folder],
        attacks=["noise", QUICK, "cogo:steps=2,samples=2"],
        eps=[0, "4/255", 4 / 255],
        targets=[surrogate_folder, target_folder, target_folder],
    )
    assert len({(c.surrogate, c.attack, c.eps, c.target) for c in report.cells}) == 16
    assert len(report.cells) == 16
    assert all(cell.fooled == 0 for cell in report.cells if cell.eps == 0)


def test_a_run_scores_the_images_that_attack_returns(evaluate, surrogate_folder):
    seen = []
    evaluate(
        targets=[lambda x: (seen.append(x), torch.eye(CLASSES)[: len(x)])[1]], batch_size=6, seed=3
    )
    options = {"seed": 3, "batch_size": 6, "device": "cpu", "precision": "fp32"}
    expected = cogo.attack(make_images(6), range(6), surrogate_folder, QUICK, **options)
    assert torch.equal(seen[-2], make_images(6))
    assert torch.equal(seen[-1], expected)


def test_the_record_says_what_was_really_used(evaluate, tmp_path, surrogate_folder, target_folder):
    evaluate(backend="auto", precision="auto")
    record = json.loads((tmp_path / "run" / "run.json").read_text())
    assert record["format_version"] == 2
    assert "auto" not in json.dumps(record).replace(str(tmp_path), "")
    assert record["surrogates"][str(surrogate_folder)]["weights_hash"] == hash_weights(tiny_vit())
    assert record["targets"][str(target_folder)]["backend"] == "onnxruntime"
    assert record["targets"][str(target_folder)]["preprocessing"]["size"] == [48, 48]
    assert record["sets"][0]["parameters"]["gamma"] == 1
    assert {"torch", "timm", "pillow", "cogo-runtime"} <= record["environments"][0].keys()


def test_an_interrupted_run_says_so_and_resumes_to_the_same_bytes(
    evaluate, tmp_path, attacked, monkeypatch
):
    data = write_folder(tmp_path / "many", count=45)
    whole = evaluate(data=data, out=tmp_path / "whole")
    counting = shards.attack_images

    def interrupt_the_second_shard(*arguments, **options):
        if attacked:
            raise KeyboardInterrupt
        return counting(*arguments, **options)

    attacked.clear()
    with monkeypatch.context() as patch:
        patch.setattr(shards, "attack_images", interrupt_the_second_shard)
        with pytest.raises(KeyboardInterrupt):
            evaluate(data=data)
    unfinished = cogo.load_report(tmp_path / "run")
    assert (unfinished.complete, unfinished.cells) == (False, [])
    assert "unfinished: 0 of 1 cells" in str(unfinished)
    with pytest.raises(cogo.CogoError, match="no attack has finished"):
        export_images(tmp_path / "run", tmp_path / "png")

    assert evaluate(data=data).cells == whole.cells
    assert attacked == [20, 20, 5]
    assert stored_files(tmp_path / "run") == stored_files(tmp_path / "whole")


def test_only_new_work_is_done(evaluate, attacked, tmp_path, data, surrogate_folder):
    first = evaluate().cells
    assert evaluate().cells == first
    assert len(evaluate(attacks=["noise"]).cells) == 2
    shutil.rmtree(data)
    moved = (tmp_path / "run").rename(tmp_path / "moved")
    report = cogo.score(moved, [surrogate_folder], backend="torch")
    assert (len(report.cells), report.cells[0], report.complete) == (4, first[0], True)
    assert attacked == [6, 6]


def test_means_over_different_targets_are_flagged(evaluate):
    right = scripted(range(6), range(6))
    evaluate(targets={"a": right})
    assert "cannot be compared" in str(evaluate(targets={"b": right}, attacks=["noise"]))


def test_a_callables_old_scores_are_never_reused(evaluate):
    assert evaluate(targets=[scripted(range(6), range(6))]).cells[0].fooled == 0
    assert evaluate(targets=[scripted(range(6), [9] * 6)]).cells[0].fooled == 6


def test_a_module_target_is_scored_in_eval_mode_and_left_alone(evaluate):
    class Normed(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm = nn.BatchNorm1d(CLASSES)

        def forward(self, images):
            return self.norm(images.flatten(1)[:, :CLASSES].float())

    model = Normed()
    report = evaluate(targets=[model, Normed().eval()])
    assert [cell.target for cell in report.cells] == ["Normed", "Normed-2"]
    assert report.cells[0].adversarial_wrong == report.cells[1].adversarial_wrong
    assert model.training
    assert model.norm.num_batches_tracked == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: torch.zeros(len(x), CLASSES + 1), "class_offset = 1"),
        (lambda x: torch.zeros(len(x), 3), "has 3 classes"),
        (lambda x: torch.zeros(len(x)), "returned shape"),
        (lambda x: torch.full((len(x), CLASSES), torch.nan), "NaN"),
        (nn.Conv2d(3, 3, 1), "must take a uint8 tensor"),
        (lambda x: tiny_vit()((x - 0.5) / 0.5), r"expect pixels in \[0, 1\]"),
        (lambda x: torch.eye(CLASSES)[:1], "returned shape"),
    ],
)
def test_a_broken_target_stops_the_run_before_the_attack(function, message, evaluate, attacked):
    with pytest.raises(cogo.CogoError, match=message):
        evaluate(targets=[function])
    assert not attacked


def test_changed_inputs_are_never_mixed_with_old_results(evaluate, data, tmp_path):
    surrogate, target = (save_checkpoint(tiny_vit(seed=n), tmp_path / str(n)) for n in (1, 2))
    models = {"surrogates": [surrogate], "targets": [target]}
    before = evaluate(**models).to_dict()

    def refused(message, **options):
        with pytest.raises(cogo.CogoError, match=message):
            evaluate(**models | options)
        assert cogo.load_report(tmp_path / "run").to_dict() == before

    refused("seed 0", seed=1)
    refused("other images", limit=3)
    refused("--precision fp32", precision="bf16")
    save_checkpoint(tiny_vit(seed=3), target)
    refused("target .* has other weights")
    save_checkpoint(tiny_vit(seed=3), surrogate)
    refused("surrogate .* has other weights")
    shutil.copy(data / "000.png", data / "001.png")
    refused("other images")


def test_a_module_whose_code_changed_is_not_resumed(evaluate):
    class Scaled(nn.Module):
        factor = 1

        def __init__(self):
            super().__init__()
            self.vit = tiny_vit()

        def forward(self, images):
            return self.vit(images * self.factor)

    assert evaluate(surrogates=[Scaled()]).cells == evaluate(surrogates=[Scaled()]).cells
    Scaled.factor = 2
    with pytest.raises(cogo.CogoError, match="other weights, code or preprocessing"):
        evaluate(surrogates=[Scaled()])


def test_a_truncated_image_stops_the_run_and_removing_it_is_enough(evaluate, data, attacked):
    broken = data / "005.png"
    broken.write_bytes(broken.read_bytes()[:200])
    with pytest.raises(cogo.CogoError, match=r"005\.png: cannot be read"):
        evaluate()
    assert not attacked
    broken.unlink()
    assert evaluate().cells[0].images == 5


def test_a_run_in_use_or_someone_elses_folder_is_refused(evaluate, tmp_path, data):
    with pytest.raises(cogo.CogoError, match="is not a run"):
        evaluate(out=data)
    with (
        FileLock(tmp_path / "run" / ".lock"),
        pytest.raises(cogo.CogoError, match="another process"),
    ):
        evaluate()


def test_a_newer_format_is_refused(evaluate, tmp_path):
    evaluate()
    (tmp_path / "run" / "run.json").write_text('{"format_version": 3}')
    with pytest.raises(cogo.CogoError, match="format version 3"):
        cogo.load_report(tmp_path / "run")


def test_a_stored_format_1_run_opens_whole(tmp_path):
    """The fixture holds noise at 8/255 on `make_images(6)`. Never make it again."""
    run = shutil.copytree(ROOT / "tests" / "stored" / "format-1", tmp_path / "run")
    (cell,) = cogo.load_report(run).cells
    assert (cell.attack, cell.images, cell.clean_correct, cell.fooled) == ("noise", 6, 4, 1)
    report = cogo.score(run, {"new": scripted(range(6), [0, 1, 2, 9, 9, 9])})
    assert [(c.clean_correct, c.fooled) for c in report.cells] == [(4, 1), (6, 3)]
    (folder,) = export_images(run, tmp_path / "png")
    assert len(list(folder.glob("*.png"))) == 6


def test_a_module_whose_backward_pass_changed_is_not_resumed(evaluate):
    model = tiny_vit()
    evaluate(surrogates=[model])
    model.blocks[0].mlp.register_forward_hook(lambda layer, inputs, output: output.detach())
    with pytest.raises(cogo.CogoError, match="other weights, code or preprocessing"):
        evaluate(surrogates=[model], attacks="mim")


def test_another_spelling_of_a_path_is_the_same_model(
    evaluate, attacked, surrogate_folder, monkeypatch
):
    first = evaluate().cells
    monkeypatch.chdir(surrogate_folder)
    assert (
        evaluate(
            surrogates=["."], targets=[f"../../{Path(first[0].target).parent.name}/target"]
        ).cells
        == first
    )
    assert attacked == [6]


def test_adding_an_attack_keeps_a_python_targets_other_cells(evaluate):
    model = tiny_vit(seed=1)
    (first,) = evaluate(targets=model).cells
    report = evaluate(targets=model, attacks="noise")
    assert (report.complete, len(report.cells), report.cells[0]) == (True, 2, first)


def test_a_target_that_fails_on_real_batches_leaves_the_run_as_it_was(evaluate, tmp_path):
    before = evaluate().to_dict()
    for add in (evaluate, partial(cogo.score, tmp_path / "run")):
        with pytest.raises(cogo.CogoError, match="returned shape"):
            add(targets=lambda images: torch.eye(CLASSES)[:1])
        assert cogo.load_report(tmp_path / "run").to_dict() == before


def test_models_that_look_wrongly_fed_are_pointed_out(evaluate, data, tmp_path):
    model = tiny_vit()
    answers = model(normalise(model, make_images(6) / 255)).argmax(1).tolist()
    right = write_folder(tmp_path / "right", labels=answers)
    wrong = write_folder(tmp_path / "wrong", labels=[(n + 1) % CLASSES for n in answers])
    assert "clean images right" not in str(evaluate(data=right, targets=model, out=None))
    notes = evaluate(data=wrong, targets=model, out=None).notes
    assert {note.split()[0] for note in notes if "only 0 of 6" in note} == {"Surrogate", "Target"}
    (data / "labels.csv").unlink()
    assert "class 3 for every clean image" in str(evaluate(targets=scripted([3] * 6, [3] * 6)))


def test_a_module_of_no_stated_size_is_attacked_at_the_images_size(evaluate):
    model = nn.Sequential(nn.Conv2d(3, CLASSES, 3), nn.AdaptiveMaxPool2d(1), nn.Flatten())
    assert evaluate(surrogates={"own": model}, attacks="mim").run.surrogates["own"].size == (32, 32)


@pytest.mark.parametrize(
    ("setting", "message"), [("size = 64", "Check `size`"), ("class_offset = 10", "fewer than two")]
)
def test_a_toml_that_does_not_fit_its_model(setting, message, evaluate, target_folder, tmp_path):
    (tmp_path / "t.toml").write_text(f"model = '{target_folder}'\n{setting}")
    with pytest.raises(cogo.CogoError, match=message):
        evaluate(targets=tmp_path / "t.toml")
