"""The clean sample that every model must get right before a run starts."""

import pytest
import torch
from torch import nn

import cogo_runtime as cogo
from graphs import MEAN, STATISTICS, STD, WEIGHTS, linear_scores, write_linear_onnx, write_toml
from support import CLASSES, make_images, write_folder

PIXELS = make_images(40)
ANSWERS = linear_scores(PIXELS).argmax(1).tolist()


class Linear(nn.Module):
    """The network of `graphs`, for pixels in [0, 1]."""

    def forward(self, images):
        mean, std = (torch.from_numpy(x)[:, None, None] for x in (MEAN, STD))
        return torch.einsum("nchw,chwk->nk", (images - mean) / std, torch.from_numpy(WEIGHTS))


@pytest.fixture
def evaluate(tmp_path):
    def run(labels=ANSWERS, settings=STATISTICS, target=None, convention=None, **options):
        data = write_folder(tmp_path / "data", labels=labels)
        write_linear_onnx(tmp_path, **convention or {})
        target = target or write_toml(tmp_path, f"model = 'linear.onnx'\n{settings}")
        options |= {"device": "cpu", "precision": "fp32"}
        return cogo.evaluate(data, Linear(), "noise", target, tmp_path / "run", **options)

    return run


def shifted(by):
    return [min(max(answer + by, 0), CLASSES - 1) for answer in ANSWERS]


def test_models_that_are_fed_rightly_pass(evaluate):
    report = evaluate(settings=STATISTICS + "accuracy = 0.99")
    assert report.cells[0].clean_correct == 40
    assert report.run.surrogates["Linear"].clean_sample == (32, 32)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": shifted(1)}, "Surrogate Linear .* one off. .* --label-base 1"),
        ({"labels": shifted(-1)}, "one too low"),
        ({"labels": [(n + 5) % CLASSES for n in ANSWERS]}, "0 of 32 .* near chance"),
        ({"settings": "mean = 0.5\nstd = 0.5\naccuracy = 0.9999"}, "declares"),
        ({"target": lambda x: Linear()(x / 255).roll(1, 1)}, "Target .* class_offset = 1"),
        ({"target": lambda x: -Linear()(x / 255)}, "Target .* near chance. Check its mean"),
        ({"convention": {"raw": True, "bgr": True}, "settings": ""}, "red and blue swapped"),
    ],
)
def test_a_wrongly_fed_model_stops_the_run_with_its_likely_cause(
    options, message, evaluate, tmp_path
):
    with pytest.raises(cogo.CogoError, match=f"{message}.*--no-preflight"):
        evaluate(**options)
    assert not (tmp_path / "run").exists()


def test_the_user_can_overrule_it_and_the_report_still_warns(evaluate):
    assert "clean images right" in str(evaluate(labels=shifted(1), preflight=False))


def test_scoring_a_stored_run_has_a_preflight_too(evaluate, tmp_path):
    before = evaluate().run
    with pytest.raises(cogo.CogoError, match="near chance"):
        cogo.score(tmp_path / "run", lambda x: -Linear()(x / 255))
    assert cogo.load_report(tmp_path / "run").run == before
