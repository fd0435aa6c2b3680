"""Square Attack."""

import numpy as np
import pytest
import torch

import cogo_runtime
from cogo_runtime.attacks.presets import build_attack
from cogo_runtime.attacks.square import search_squares
from graphs import linear_scores
from support import make_images
from tints import TintModel, write_tint_target, write_tints

IMAGES = make_images(8)
LABELS = torch.from_numpy(linear_scores(IMAGES)).argmax(1)


def score(pixels):
    return torch.from_numpy(linear_scores(pixels))


def search(scores=score, images=IMAGES, labels=LABELS, queries=200, levels=8, batch=4, **options):
    attack = build_attack(f"square:queries={queries}")
    return search_squares(attack, scores, images, labels, levels, 0, batch, **options)


def never_fooled(asked):
    def scores(pixels):
        asked.extend(pixels.clone())
        return torch.tensor([[-1.0, -2.0]] * len(pixels))

    return scores


def test_it_fools_a_model_within_the_budget_where_its_first_stripes_do_not():
    found, stripes = search(queries=400), search(queries=2)
    assert (found.int() - IMAGES).abs().max() == 8
    assert (score(found).argmax(1) != LABELS).sum() >= 7
    assert (score(stripes).argmax(1) != LABELS).sum() <= 3


def test_it_starts_with_stripes_and_then_paints_shrinking_squares():
    asked, grey = [], torch.full((1, 3, 40, 40), 128, dtype=torch.uint8)
    search(never_fooled(asked), grey, torch.tensor([0]), queries=1000)
    assert len(asked) == 1000
    changes = torch.stack(asked[1:]).int() - 128
    assert (changes.abs() == 8).all()
    assert (changes[0] == changes[0, :, :1]).all()
    # The paper's schedule, for 10,000 queries, at a tenth of its length.
    for first, last, halvings in [(2, 5, 1), (21, 50, 3), (101, 200, 5), (801, 997, 9)]:
        spans = []
        for step in range(first, last + 1):
            rows = (changes[step + 1] != changes[step]).any(0).any(1).nonzero()
            spans.append(int(rows.max() - rows.min()) + 1)
        assert max(spans) == round((0.8 / 2**halvings * 1600) ** 0.5)


def test_an_image_costs_no_query_once_it_is_wrong():
    counts, reported = [], []

    def counting(pixels):
        counts.append(len(pixels))
        return score(pixels)

    assert search(counting, labels=(LABELS + 1) % 10, on_queries=reported.append).equal(IMAGES)
    assert sum(counts) == len(IMAGES)
    assert sum(reported) == 200 * len(IMAGES)


def test_an_image_does_not_depend_on_its_batch():
    def exact(pixels):
        return torch.cat([score(each) for each in pixels.split(1)])

    alone = search(exact, IMAGES[5:6], LABELS[5:6], queries=40)
    assert search(exact, queries=40)[5:6].equal(alone)


def test_saturated_probabilities_guide_it_as_logits_do():
    def probabilities(pixels):
        return (score(pixels).double() * 10).softmax(1)

    assert search(probabilities, queries=60).equal(search(queries=60))


def test_a_goal_is_reached():
    goals = score(IMAGES).topk(2).indices[:, 1]
    found = search(labels=goals, queries=400, targeted=True)
    assert (score(found).argmax(1) == goals).sum() >= 7


def test_a_run_queries_each_target_and_reports_it_as_such(cogo, tmp_path):
    data, out = write_tints(tmp_path / "data", 24), tmp_path / "run"
    targets = [write_tint_target(tmp_path / name) for name in "ab"]
    write_tint_target(tmp_path / "b", bias=(37, 0, 0))
    options = {"attacks": "square:queries=60", "out": out, "progress": False, "preflight": False}
    report = cogo_runtime.evaluate(data, TintModel(), targets=targets, **options)
    cells = [cell for cell in report.cells if cell.attack.startswith("square")]
    assert [cell.surrogate for cell in cells] == [f"{target} (queried)" for target in targets]
    assert all(cell.fooled for cell in cells)
    for format in ("table", "html", "markdown", "latex", "csv"):
        assert cogo("report", out, "--format", format).status == 0


@pytest.mark.parametrize("labels", [None, np.array([0])])
def test_the_python_call_queries_the_model_that_it_is_given(labels):
    image = torch.tensor([116, 110, 110], dtype=torch.uint8).view(1, 3, 1, 1).repeat(1, 1, 32, 32)
    model = TintModel()
    found = cogo_runtime.attack(image, labels, model, "square:queries=600", progress=False)
    assert model(found / 255).argmax() != 0


def test_a_dry_run_counts_the_queries(cogo, surrogate_folder, target_folder, data, tmp_path):
    done = cogo(
        *("run", "--data", data, "--surrogate", surrogate_folder, "--target", target_folder),
        *("--attack", "square:queries=70", "--out", tmp_path / "run", "--dry-run"),
    )
    assert "up to 70 queries" in done.out, done.err
