"""Work that is not done twice, or not waited for."""

import threading
from dataclasses import replace

import pytest
import torch

import cogo_runtime as cogo
from cogo_runtime.run import overlap, remembered, shards, work
from support import make_images, save_checkpoint, stored_files, tiny_vit, write_folder


@pytest.fixture
def opened(monkeypatch):
    calls, open_surrogate = [], remembered.open_surrogate
    monkeypatch.setattr(remembered, "_last", [])
    monkeypatch.setattr(
        remembered, "open_surrogate", lambda *a, **k: calls.append(1) or open_surrogate(*a, **k)
    )
    return calls


def attacked_with(surrogate, **options):
    return cogo.attack(make_images(2), [1, 2], surrogate, "mim:steps=2", progress=False, **options)


@pytest.mark.parametrize("kind", ["module", "checkpoint", "ensemble"])
def test_a_second_call_does_not_prepare_the_surrogate_again(kind, opened, surrogate_folder):
    model = tiny_vit(seed=3)
    source = {"module": model, "checkpoint": surrogate_folder}.get(kind, [model, surrogate_folder])
    assert attacked_with(source).equal(attacked_with(source))
    assert len(opened) == 1
    attacked_with(source, precision="fp16")
    assert len(opened) == 2


def test_runs_and_calls_keep_one_surrogate_between_them(opened, data, surrogate_folder):
    attacked_with(surrogate_folder)
    cogo.evaluate(data, surrogate_folder, "mim:steps=1", surrogate_folder)
    cogo.attack(make_images(1, (40, 24)), [1], surrogate_folder, "mim:steps=1")
    assert len(opened) == 1
    cogo.evaluate(data, tiny_vit(), "mim:steps=1", surrogate_folder)
    assert not remembered._last


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.head.weight.data.copy_(model.head.weight.data.roll(1, 0)),
        lambda model: setattr(model, "global_pool", "avg"),
        lambda model: model.pretrained_cfg.update(mean=(0.1, 0.2, 0.3)),
        lambda model: setattr(model.blocks[0].mlp, "act", torch.nn.ReLU()),
        lambda model: model.norm.register_forward_hook(lambda _, __, output: -output),
    ],
)
def test_any_change_to_a_module_is_seen(change):
    model = tiny_vit()
    before = attacked_with(model)
    change(model)
    assert not attacked_with(model).equal(before)


def test_a_change_to_a_hooks_own_state_is_seen():
    model, sign = tiny_vit(), [1]
    model.norm.register_forward_hook(lambda _, __, output: sign[0] * output)
    before = attacked_with(model)
    sign[0] = -1
    assert not attacked_with(model).equal(before)


def test_a_rewritten_checkpoint_is_loaded_again(tmp_path):
    before = attacked_with(save_checkpoint(tiny_vit(), tmp_path))
    assert not attacked_with(save_checkpoint(tiny_vit(seed=1), tmp_path)).equal(before)


def test_a_cpu_target_scores_while_a_gpu_attacks(
    monkeypatch, tmp_path, surrogate_folder, target_folder
):
    data = write_folder(tmp_path / "data", labels=[0, 1, 2])
    arguments = data, surrogate_folder, ["mim:steps=1", "mim:steps=2"], target_folder
    cogo.evaluate(*arguments, tmp_path / "in turn", device="cpu")

    def as_if_on_a_gpu(assignment):
        assert overlap.idle_target(assignment) is None
        manifest = assignment.manifest.model_copy(deep=True)
        for record in manifest.surrogates.values():
            record.device = "cuda"
        return overlap.idle_target(replace(assignment, manifest=manifest))

    scored, attack_images, score = threading.Event(), shards.attack_images, shards.score_in_parts

    def attack_after_a_score(attack, *rest, **options):
        assert attack.steps == 1 or scored.wait(60)
        return attack_images(attack, *rest, **options)

    monkeypatch.setattr(work, "idle_target", as_if_on_a_gpu)
    monkeypatch.setattr(shards, "attack_images", attack_after_a_score)
    monkeypatch.setattr(shards, "score_in_parts", lambda *a: scored.set() or score(*a))
    cogo.evaluate(*arguments, tmp_path / "at once", device="cpu")
    assert stored_files(tmp_path / "at once") == stored_files(tmp_path / "in turn")
