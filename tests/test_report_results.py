"""Means, comparisons, targeted rates, image quality and sweeps, on runs with given answers."""

import json
import math
import shutil

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from cogo_runtime.report.charts import cost_charts, sweep_charts
from cogo_runtime.run.store import RunStore
from scripted_runs import ScriptedRun, first


@pytest.fixture
def run(tmp_path):
    return ScriptedRun(tmp_path / "run", 20)


def wrong(**counts):
    return {target: first(count, 20) for target, count in counts.items()}


def test_family_means_leave_out_an_ensembles_members(run):
    run.surrogate("A+B", members=["A", "B"])
    for name, family in {"A": "vit", "B": "cnn", "V": "vit", "C": "cnn", "D": "cnn"}.items():
        run.target(name, family)
    run.attack("mim", wrong(A=20, B=20, V=12, C=2, D=4), surrogate="A+B")
    report = run.report()
    assert [cell.white_box for cell in report.cells] == [True, True, False, False, False]
    assert [(m.family, m.targets, m.asr) for m in report.means + report.family_means] == [
        (None, ["V", "C", "D"], pytest.approx(0.3)),
        ("vit", ["V"], 0.6),
        ("cnn", ["C", "D"], pytest.approx(0.15)),
    ]
    assert report.family_means[0].asr_low == pytest.approx(report.cells[2].asr_low)
    for format in ("table", "markdown", "latex", "html"):
        assert "CNN mean" in report.render(format)
        assert "15.0" in report.render(format)
    assert json.loads(report.render("json"))["family_means"][1]["family"] == "cnn"


def test_a_comparison_matches_a_count_by_hand(run):
    # The last two images are wrong when clean, and count for neither attack.
    run.target("T", clean=[0] * 18 + [1, 1])
    run.attack("weak", {"T": [0] * 9 + [1] * 3 + [0] * 6 + [1, 1]})
    run.attack("strong", {"T": first(11, 20)})
    run.attack("strong", {"T": first(20, 20)}, levels=16)
    run.attack("strong", {"T": first(20, 20)}, surrogate="other")
    (pair,) = [pair for pair in run.report().comparisons if pair.target == "T"]
    assert (pair.attack, pair.other, pair.wins, pair.losses) == ("strong", "weak", 9, 1)
    assert (pair.test, pair.p_value) == ("mcnemar", pytest.approx(2 * 11 / 1024))
    figures = pair.difference, pair.difference_low, pair.difference_high
    assert figures == pytest.approx((8 / 18, 0.1093, 0.6907), abs=1e-4)
    assert "+44.4 | +10.9 to +69.1 | 0.0215" in str(run.report())


def test_best_needs_a_significant_lead_over_every_other(run):
    # Six images to none gives p = 1/32, and five to none 1/16.
    run.attack("a", wrong(clear=16, close=15))
    run.attack("b", wrong(clear=10, close=10))
    run.attack("c", wrong(clear=0, close=0))
    report = run.report()
    assert [(best.target, best.attack) for best in report.best if best.target] == [("clear", "a")]
    for format, mark in {
        "table": "*{}",
        "markdown": "**{}**",
        "latex": r"\textbf{{{}}}",
        "html": "<b>{}</b>",
    }.items():
        assert mark.format("80.0") in report.render(format)
        assert mark.format("75.0") not in report.render(format)


def test_beating_the_runner_up_is_not_enough(run):
    run.attack("a", {"T": first(13, 20)})
    run.attack("b", {"T": first(7, 20)})
    run.attack("c", {"T": first(6, 20)[::-1]})
    assert run.report().best == []


def test_a_lone_attack_is_not_best(run):
    run.attack("a", wrong(T=20))
    assert (run.report().best, run.report().comparisons) == ([], [])


def test_means_over_different_targets_are_not_compared(run):
    run.attack("a", wrong(T=20))
    run.attack("b", wrong(T=2, U=2))
    report = run.report()
    assert [pair.target for pair in report.comparisons] == ["T"]
    assert [best.target for best in report.best] == ["T"]


def test_a_targeted_run_is_judged_by_its_goals(tmp_path):
    run = ScriptedRun(tmp_path, 10, goals=[5] * 10)
    # One image is in the goal class already, and one is wrong in another way.
    run.target("T", clean=[5, 3] + [0] * 8)
    run.attack("aims", {"T": [5] * 8 + [0] * 2})
    run.attack("scatters", {"T": [5] + [1] * 9})
    report = run.report()
    aims, scatters = report.cells
    assert (aims.goal_reached, aims.goal_eligible, aims.targeted_asr) == (7, 9, 7 / 9)
    interval = aims.targeted_asr_low, aims.targeted_asr_high
    assert interval == pytest.approx((0.4526, 0.9368), abs=1e-4)
    assert (aims.asr, scatters.asr, scatters.targeted_asr) == (6 / 8, 1, 0)
    assert [(mean.asr, mean.targeted_asr) for mean in report.means] == [(6 / 8, 7 / 9), (1, 0)]
    assert {(p.attack, p.rate, p.difference) for p in report.comparisons} == {
        ("aims", "targeted_asr", 7 / 9)
    }
    assert {best.attack for best in report.best} == {"aims"}
    for format in ("table", "markdown", "latex", "html"):
        text = report.render(format)
        assert "targeted ASR" in text
        assert "77.8" in text
        assert "75.0" not in text


def test_an_untargeted_run_has_no_targeted_rate(run):
    run.attack("a", wrong(T=5))
    report = run.report()
    assert (report.cells[0].goal_reached, report.cells[0].targeted_asr) == (None, None)
    assert report.means[0].targeted_asr is None


def wangs_ssim(x, y):
    def blur(image):
        return gaussian_filter(image, (0, 0, 1.5, 1.5), truncate=3.5)[..., 5:-5, 5:-5]

    mx, my, c1, c2 = blur(x), blur(y), (0.01 * 255) ** 2, (0.03 * 255) ** 2
    structure = (2 * (blur(x * y) - mx * my) + c2) / (blur(x * x + y * y) - mx**2 - my**2 + c2)
    return np.mean((2 * mx * my + c1) / (mx**2 + my**2 + c1) * structure)


def test_psnr_and_ssim_follow_their_formulas(run):
    attacked = run.attack("a", wrong(T=5), levels=32)
    run.attack("a", wrong(T=0), levels=0)
    noisy, untouched = json.loads(run.report().render("json"))["quality"]
    assert (noisy["images"], noisy["psnr"]) == (20, pytest.approx(20 * math.log10(255 / 32)))
    assert noisy["ssim"] == pytest.approx(wangs_ssim(run.clean * 1.0, attacked * 1.0), abs=1e-5)
    assert (untouched["psnr"], untouched["ssim"]) == (None, pytest.approx(1))


def test_only_json_and_html_read_pixels_and_only_a_few_shards(tmp_path, monkeypatch):
    run = ScriptedRun(tmp_path, 390, size=8)
    run.attack("a", {"T": first(5, 390)})
    shards, read = set(), RunStore.read_clean
    monkeypatch.setattr(RunStore, "read_clean", lambda *a: (shards.add(a[-1]), read(*a))[1])
    report = run.report()
    for format in ("table", "csv", "markdown", "latex"):
        report.render(format)
    assert not shards
    report.render("html")
    assert shards == {0, 6, 13, 19}
    assert [(quality.images, quality.ssim) for quality in report.quality] == [(64, None)]


def test_a_report_outlives_its_folder(run):
    run.attack("a", wrong(T=5))
    page, detached, attached = run.report().render("html"), run.report().detach(), run.report()
    shutil.rmtree(run.store.root)
    assert detached.render("html") == page
    assert "no longer stored" in attached.render("html")
    assert "no longer stored" not in page


def curves(report):
    return {
        (chart.x_name, name): [(point.x, point.rate.value) for point in points]
        for chart in sweep_charts(report)
        for name, points in chart.series.items()
    }


def test_a_curve_joins_sets_that_differ_in_one_number(run):
    for steps, gamma, count in [(10, 1, 8), (5, 1, 4), (5, 0, 2), (20, 1, 10), (20, 0, 6)]:
        name = f"cogo:gamma={gamma},steps={steps}"
        run.attack(name, wrong(T=count), steps=steps, gamma=gamma)
    run.attack("cogo:gamma=1,steps=10", wrong(T=16), levels=16, steps=10, gamma=1)
    assert curves(run.report()) == {
        ("steps", "cogo:gamma=1, eps 8/255"): [(5, 0.2), (10, 0.4), (20, 0.5)],
        ("steps", "cogo:gamma=0, eps 8/255"): [(5, 0.1), (20, 0.3)],
        ("gamma", "cogo:steps=5, eps 8/255"): [(0, 0.1), (1, 0.2)],
        ("gamma", "cogo:steps=20, eps 8/255"): [(0, 0.3), (1, 0.5)],
        ("eps, in grey levels", "black-box mean"): [(8, 0.4), (16, 0.8)],
    }


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("other:steps=2", {"steps": 2}),
        ("m:steps=2", {"steps": 2, "surrogate": "other"}),
        ("m:steps=2", {"steps": 2, "levels": 4}),
        ("m:steps=2", {"steps": 2, "answers": wrong(T=1, U=1)}),
        ("m:steps=2,weight=2", {"steps": 2, "weight": 2}),
        ("m:weight=adaptive", {"weight": "adaptive"}),
        ("m:flag=True", {"flag": True}),
    ],
)
def test_other_differences_make_no_curve(run, name, changes):
    base = {"answers": wrong(T=5), "steps": 1, "weight": 1, "flag": False}
    run.attack("m", **base)
    run.attack(name, **base | changes)
    assert curves(run.report()) == {}


def test_success_is_set_against_passes_within_one_budget(run):
    run.attack("noise", wrong(T=1), passes=0)
    run.attack("cogo", wrong(T=9), passes=200)
    run.attack("mim", wrong(T=20), passes=10, levels=16)
    (chart,) = cost_charts(run.report())
    points = [(p.x, p.rate.value) for points in chart.series.values() for p in points]
    assert points == [(0, 0.05), (200, 0.45)]
    assert chart.x.place(0) == 0 < chart.x.place(200) < 1


def test_nothing_is_best_where_a_rival_was_not_scored(run):
    run.surrogate("S")
    for name in "AB":
        run.target(name, "cnn")
    run.attack("cogo", wrong(A=20, B=20), surrogate="S")
    run.attack("mim", wrong(A=1, B=1), surrogate="S")
    run.attack("tgr", wrong(A=1), surrogate="S")
    assert [best.target for best in run.report().best] == ["A"]
