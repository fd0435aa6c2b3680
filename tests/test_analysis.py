"""`cogo analyze`, against slow literal versions of its numbers."""

import copy
import csv
import json
import math
from dataclasses import dataclass

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from scipy import stats

import cogo_runtime
from cogo_engine.errors import CogoError
from cogo_runtime.analysis import analyze
from cogo_runtime.analysis.spectrum import measure_spectra
from cogo_runtime.analysis.subject import Subject
from cogo_runtime.attacks.method import Attack, Rule, View
from cogo_runtime.attacks.randomness import ImageRandomness
from support import CLASSES, CPU, make_images, normalise, tiny_vit, write_folder

LABELS = [3, 1, 4]
PIXELS = make_images(len(LABELS))
COGO = "cogo:steps=2,samples=3"
FAST = {"device": "cpu", "precision": "fp32", "progress": False}


@pytest.fixture
def data(tmp_path):
    return write_folder(tmp_path / "data", labels=LABELS)


@pytest.fixture
def undrawn(monkeypatch):
    """Drawing takes longer than everything else, and tests of numbers do not need it."""
    for name in ("draw_dispersion", "draw_sensitivity", "draw_spectra"):
        monkeypatch.setattr(f"cogo_runtime.analysis.pictures.{name}", lambda *_: b"")


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


class Dim(View):
    def draw(self, generator, samples, shape):
        return torch.rand(samples, generator=generator)

    def __call__(self, images, draws, state):
        return images * draws[:, :, None, None, None]


@dataclass(frozen=True)
class DampOddChannels(Rule):
    factor: float = 0.05

    def acts_at(self, site):
        return site.kind == "qkv"  # in CaiT's class attention too

    def __call__(self, gradient, site, draws):
        return gradient * torch.where(torch.arange(gradient.shape[-1]) % 2 == 1, self.factor, 1.0)


def literal_entropies(model, image, label, edit=lambda gradient: gradient):
    """On the untuned model, with one term for each element of each block's q, k and v."""
    model, magnitudes = copy.deepcopy(model).double(), {}

    def watch(block, output):
        def record(gradient):
            magnitudes[block] += edit(gradient).abs().flatten().tolist()
            return edit(gradient)

        magnitudes.setdefault(block, [])
        output.register_hook(record)

    for name, layer in model.named_modules():
        block, _, child = name.partition(".attn.")
        if child in ("qkv", "q", "k", "v"):
            layer.register_forward_hook(lambda _, __, output, block=block: watch(block, output))
    F.cross_entropy(model(normalise(model, image[None].double())), torch.tensor([label])).backward()
    totals = [(values, math.fsum(values)) for values in magnitudes.values()]
    return [-sum(v / total * math.log(v / total) for v in each if v) for each, total in totals]


def tiny_cait():
    shape = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 1, "num_heads": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model("cait_xxs24_224", num_classes=CLASSES, init_values=1, **shape)
    return model.eval()


@pytest.mark.usefixtures("undrawn")
@pytest.mark.parametrize(
    ("build", "precision"), [(tiny_vit, "fp32"), (tiny_vit, "bf16"), (tiny_cait, "fp32")]
)
def test_dispersion_is_the_entropy_of_each_blocks_gradient(build, precision, data, tmp_path):
    model, rule, out = build(), DampOddChannels(), tmp_path / "out"
    attack = Attack("mine", steps=2, samples=3, views=(Dim(),), rules=(rule,))
    options = FAST | {"precision": precision, "batch_size": 2, "seed": 5}
    before, after = analyze(data, model, attack, out=out, **options).dispersion
    (adversarial,) = torch.from_numpy(np.load(out / "sensitivity.npz")["adversarial_0"])
    assert (before.at, after.at) == ("clean", "adversarial")

    for result, pixels, step in ((before, PIXELS, 0), (after, adversarial, 2)):
        generators = ImageRandomness(PIXELS, 5, CPU).generators(step, "Dim")
        for index, (image, label) in enumerate(zip(pixels / 255, LABELS, strict=True)):
            samples = [
                literal_entropies(model, image * factor, label, lambda g: rule(g, None, None))
                for factor in torch.rand(3, generator=generators[index])
            ]
            plain = literal_entropies(model, image, label)
            np.testing.assert_allclose(result.plain[index], plain, atol=2e-5)
            np.testing.assert_allclose(result.attacked[index], np.mean(samples, 0), atol=2e-5)
        assert abs(result.change).min() > 0.1


@pytest.mark.usefixtures("undrawn")
def test_the_tables_hold_paired_intervals_for_each_member_and_block(data, tmp_path):
    ensemble = {"both": [tiny_vit(depth=2), tiny_vit(seed=1, depth=1)]}
    analyze(data, ensemble, [COGO, "noise"], out=tmp_path / "out", analyses="dispersion", **FAST)
    summary = read_csv(tmp_path / "out" / "dispersion.csv")
    by_image = read_csv(tmp_path / "out" / "dispersion_by_image.csv")
    assert [row["member"] + row["block"] for row in summary] == ["00", "01", "10"] * 2
    for row in summary:
        own = [r for r in by_image if all(r[key] == row[key] for key in ("at", "member", "block"))]
        assert [each["image"] for each in own] == ["000.png", "001.png", "002.png"]
        attacked, plain = ([float(each[key]) for each in own] for key in ("attacked", "plain"))
        means = np.mean(plain), np.mean(attacked), np.mean(attacked) - np.mean(plain)
        expected = *means, *stats.ttest_rel(attacked, plain).confidence_interval()
        columns = "plain", "attacked", "change", "change_low", "change_high"
        assert [float(row[key]) for key in columns] == pytest.approx(expected)


@pytest.mark.usefixtures("undrawn")
def test_maps_are_plain_gradients_beside_the_attacks_own_images(data, tmp_path):
    model, options = tiny_vit(), FAST | {"eps": "4/255", "seed": 2}
    analyze(data, model, [COGO, "mim"], out=tmp_path, analyses="sensitivity", skip=1, **options)
    arrays = np.load(tmp_path / "sensitivity.npz", allow_pickle=False)
    for index, method in enumerate(arrays["attacks"]):
        expected = cogo_runtime.attack(PIXELS[1:], LABELS[1:], model, str(method), **options)
        np.testing.assert_array_equal(arrays["adversarial_0"][index], expected)
    for actual, pixels, label in zip(arrays["map_0"], PIXELS[1:], LABELS[1:], strict=True):
        image = (pixels / 255).requires_grad_()
        F.cross_entropy(model(normalise(model, image[None])), torch.tensor([label])).backward()
        magnitude = image.grad.abs().sum(0)
        np.testing.assert_allclose(actual, magnitude / magnitude.sum(), atol=1e-6)


def test_spectra_are_the_fourier_sums_and_their_rings():
    height, width = 6, 9
    clean, adversarial = make_images(2, (height, width)), make_images(2, (height, width), seed=1)
    spectra = measure_spectra(Subject("model", torch.zeros(2), clean, {"attack": adversarial}))
    y, x = np.mgrid[:height, :width]
    signals = clean.double(), adversarial.double() - clean
    for spectrum, signal in zip(spectra, signals, strict=True):
        rings = {}
        for row, column in np.ndindex(height, width):
            vertical, horizontal = (row - height // 2) / height, (column - width // 2) / width
            wave = np.exp(-2j * np.pi * (vertical * y + horizontal * x))
            power = np.mean(abs((signal.numpy() / 255 * wave).sum((2, 3))) ** 2) / (height * width)
            assert spectrum.power[row, column] == pytest.approx(power)
            rings.setdefault(round(math.hypot(vertical, horizontal) * height), []).append(power)
        total = sum(map(sum, rings.values()))
        expected = [(n / height, np.mean(p), sum(p) / total) for n, p in sorted(rings.items())]
        np.testing.assert_allclose(np.transpose(spectrum.profile()), expected)


def test_the_command_writes_every_file_and_leaves_the_data_alone(
    cogo, data, surrogate_folder, target_folder, tmp_path
):
    (data / "labels.csv").unlink()
    given, out = sorted(data.iterdir()), tmp_path / "out"
    models = "--surrogate", surrogate_folder, "--surrogate", target_folder
    result = cogo("analyze", "--data", data, *models, "--attack", COGO, "--limit", 2, "--out", out)
    assert result.status == 0, result.err
    assert sorted(result.out.splitlines()) == sorted(map(str, out.iterdir()))
    assert sorted(data.iterdir()) == given
    for name in ("dispersion", "sensitivity", "spectrum"):
        assert json.loads((out / f"{name}.json").read_text())["images"] == ["000.png", "001.png"]
        with Image.open(out / f"{name}.png") as picture:
            assert (np.asarray(picture.convert("HSV"))[..., 1] > 100).mean() > 0.01

    power = np.load(out / "spectrum.npz", allow_pickle=False)
    pixels = np.load(out / "sensitivity.npz", allow_pickle=False)
    assert (power["image_0"].shape, power["perturbation_1"].shape) == ((32, 32), (1, 48, 48))
    change = (pixels["adversarial_1"] / 255 - pixels["clean_1"] / 255) ** 2
    assert power["perturbation_1"].mean() == pytest.approx(change.mean())
    shares = [float(row["energy_share"]) for row in read_csv(out / "spectrum.csv")]
    assert sum(shares) == pytest.approx(4)

    twice = cogo("analyze", "--data", data, *models, "--out", out, "--eps", "4/255", "--eps", "0.1")
    assert (twice.status, "one --eps" in twice.err) == (2, True)


def test_names_stay_text_and_one_image_has_no_interval(tmp_path):
    name = r"=$\nonsense{$"
    data = write_folder(tmp_path / "data", count=1)
    (data / "000.png").rename(data / "=$x^$.png")
    analyze(data, {name: tiny_vit(depth=1)}, Attack(name, steps=1), out=tmp_path / "out", **FAST)
    row = read_csv(tmp_path / "out" / "dispersion_by_image.csv")[0]
    assert (row["surrogate"], row["attack"], row["image"]) == (f"'{name}", f"'{name}", "'=$x^$.png")
    assert read_csv(tmp_path / "out" / "dispersion.csv")[0]["change_low"] == ""


@pytest.mark.usefixtures("undrawn")
def test_only_an_earlier_analysis_is_overwritten(data, tmp_path):
    def spectrum(out, eps="8/255"):
        analyze(data, tiny_vit(), "noise", out=out, analyses="spectrum", eps=eps, **FAST)
        return (out / "spectrum.csv").read_bytes()

    out = tmp_path / "out"
    assert spectrum(out) != spectrum(out, "2/255")
    (out / "spectrum.json").write_text("[]")
    with pytest.raises(CogoError, match="not from an earlier analysis"):
        spectrum(out)
    (tmp_path / "link").symlink_to(data)
    for inside in (data, data / "pictures", tmp_path / "link" / "pictures"):
        with pytest.raises(CogoError, match="inside the data folder"):
            spectrum(inside)
    assert not (data / "pictures").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"analyses": "spectra"}, "'dispersion', 'sensitivity' or 'spectrum'"),
        ({"attacks": "noise"}, "takes no gradients"),
        ({"attacks": ["mim", "MIM:steps=10"]}, "given twice"),
        ({"attacks": []}, "No attack"),
        ({"eps": 0}, "no perturbation"),
        ({"limit": 0}, "limit = 0"),
        ({"surrogates": timm.create_model("test_resnet")}, "dispersion analysis needs"),
        ({"surrogates": tiny_vit(num_classes=2)}, "has label 3"),
        ({"attacks": Attack("mute", rules=(DampOddChannels(math.nan),))}, "NaN"),
    ],
)
def test_what_cannot_be_analysed_is_refused(changes, message, data, tmp_path):
    arguments = {"surrogates": tiny_vit(), "attacks": "mim"} | FAST | changes
    with pytest.raises(CogoError, match=message):
        analyze(data, out=tmp_path / "out", **arguments)
    assert not list(tmp_path.glob("out/*"))
