"""Kinds of fault that users of other attack tools have met. The rest are tested in their place:

float scored, uint8 shipped   test_exported_pngs_scored_by_plain_timm_give_the_reported_counts
wrong pixel space             test_eps_zero_changes_nothing, test_bad_input_names_its_cause
missing normalisation         test_a_wrongly_fed_model_stops_the_run_with_its_likely_cause
wrong channel order           the same
1,001 classes                 test_one_network_scores_the_same_under_every_convention
unknown preprocessing         the same
hooks that do nothing         test_every_site_fires_once_and_the_gradient_is_autograds
hooks that drift              test_rules_give_their_formulas_gradient
unpinned weights              test_changed_inputs_are_never_mixed_with_old_results
names that drift              test_every_model_is_pinned_or_needs_a_file
the denominator               test_rates_match_a_count_by_hand
no error bars                 test_the_seed_decides_the_result, and test_report_statistics.py
a hidden resize               test_a_checkpoint_scores_as_plain_timm_does_in_any_batch
port bugs                     test_a_method_follows_its_formula
zero gradients                test_a_surrogate_that_cannot_be_attacked_is_refused
silent fallback               test_a_provider_that_does_not_start_is_an_error
batch dependence              test_a_back_end_that_is_wrong_at_one_batch_size_scores_nothing
tensors, not decisions        test_parity_compares_back_ends_and_names_the_images_that_differ
int8 that differs by CPU      test_onnx_runtime_runs_every_int8_layer_in_integers
a quantised target            test_an_int8_target_is_attacked_through_its_float_twin
"""

import os
from functools import cache

import numpy as np
import pytest
import torch
from PIL import Image

import cogo_runtime as cogo
from cogo_runtime.attacks.presets import PRESETS
from cogo_runtime.report.png_export import export_images
from support import CLASSES, make_images, normalise, shortened, tiny_vit


def test_jpeg_input_is_stored_and_exported_without_loss(surrogate_folder, tmp_path):
    (tmp_path / "data").mkdir()
    Image.fromarray(make_images(1)[0].permute(1, 2, 0).numpy()).save(tmp_path / "data" / "a.jpg")
    scored = []

    def target(images):
        scored.append(images[0].permute(1, 2, 0).numpy())
        return torch.eye(CLASSES)[: len(images)]

    cogo.evaluate(tmp_path / "data", surrogate_folder, "noise", target, tmp_path / "run")
    (folder,) = export_images(tmp_path / "run", tmp_path / "png")
    assert np.array_equal(scored[-2], Image.open(tmp_path / "data" / "a.jpg"))
    assert np.array_equal(scored[-1], Image.open(folder / "a.png"))


def test_the_record_names_the_subset_and_hardware_whatever_the_folders_order(
    data, surrogate_folder, monkeypatch
):
    def run():
        return cogo.evaluate(data, surrogate_folder, "noise", tiny_vit(), limit=3, device="cpu")

    walk, first = os.walk, run()
    monkeypatch.setattr(
        os, "walk", lambda *a, **k: ((top, dirs, files[::-1]) for top, dirs, files in walk(*a, **k))
    )
    assert run().run.data == first.run.data
    assert torch.backends.cpu.get_cpu_capability() in first.run.environments[0]["device"]


@cache
def fooled(method, precision):
    model, pixels = tiny_vit(depth=2), make_images(12)
    quick = shortened(method, 3)
    adversarial = cogo.attack(pixels, None, model, quick, 16 / 255, precision=precision)
    before, after = (model(normalise(model, x / 255)).argmax(1) for x in (pixels, adversarial))
    return int((before != after).sum())


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"noise"}))
def test_every_attack_works_in_16_bits_about_as_well_as_in_32(method, precision):
    assert fooled(method, "fp32") >= 4
    assert fooled(method, precision) >= fooled(method, "fp32") - 2
