"""`cogo adapt`, on small random backbones and classes that differ in colour."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torchvision.datasets import ImageFolder

from cogo_engine.errors import CogoError
from cogo_runtime import adapt, attack, export_surrogate
from cogo_runtime.adaptation import job
from cogo_runtime.adaptation.examples import open_examples
from cogo_runtime.adaptation.options import AdaptOptions
from cogo_runtime.adaptation.ridge import Ridge, fit_head, held_out_predictions
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.surrogate.loading import load_surrogate
from support import CPU, DISTILLED, make_images, save_checkpoint, tiny_vit
from tiny_transformers import save_transformers

COLOURS = torch.tensor([[160, 0, 0], [0, 160, 0], [0, 0, 160]], dtype=torch.uint8)
LABELS = torch.arange(24) % 3


def coloured(labels, size=(12, 12), seed=0):
    return make_images(len(labels), size, seed) // 8 + COLOURS[labels % 3][:, :, None, None]


def class_folders(root, names, labels=LABELS):
    for index, (image, label) in enumerate(zip(coloured(labels), labels, strict=True)):
        (root / names[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(root / names[label] / f"{index}.png")
    return root


def arrays(folder, labels, images=None):
    images = coloured(torch.arange(len(labels))) if images is None else images
    np.savez(folder / "data.npz", images=images.numpy(), labels=np.asarray(labels))
    return folder / "data.npz"


def examples(data, **options):
    given = {"backbone": "unused", "out": "unused", "data": data} | options
    return open_examples(AdaptOptions.parse(given, "Options"), False)


def opened(folder):
    return load_surrogate(resolve_spec(folder), CPU, "fp32")


def test_the_command_makes_a_surrogate_for_runs_and_exports(cogo, surrogate_folder, tmp_path):
    data, out = class_folders(tmp_path / "data", ["red", "Green", "blue"]), tmp_path / "new"
    made = cogo("adapt", surrogate_folder, "--data", data, "--out", out)
    assert made.status == 0, made.err
    assert "3: Green, blue, red" in made.out
    assert "the folder names, sorted" in made.out
    assert "100.0% (95% interval 86.2% to 100.0%; chance is 33.3%)" in made.out
    assert opened(out).class_names() == ImageFolder(data).classes

    models = "--surrogate", out, "--target", out, "--backend", "torch"
    options = "--attack", "cogo:steps=1,samples=1", "--format", "json", "--out", tmp_path / "run"
    ran = cogo("run", "--data", data, *models, *options)
    assert json.loads(ran.out)["cells"][0]["clean_correct"] == 24


def test_an_adapted_surrogate_can_be_exported(tmp_path):
    backbone = save_checkpoint(tiny_vit(num_classes=0, depth=1), tmp_path / "vit")
    made = adapt(backbone, arrays(tmp_path, LABELS), tmp_path / "new")
    assert export_surrogate(made, tmp_path / "new.onnx").is_file()


@pytest.mark.parametrize(
    "kind", ["headless", "distilled", "Dinov2Model", "DeiTForImageClassificationWithTeacher"]
)
def test_each_kind_of_backbone_learns_the_classes_and_keeps_its_sites(kind, tmp_path):
    if kind[0].isupper():
        save_transformers(kind, tmp_path / "vit")
    else:
        model = tiny_vit(DISTILLED) if kind == "distilled" else tiny_vit(num_classes=0)
        save_checkpoint(model, tmp_path / "vit")
    before = torch.get_rng_state()
    made = adapt(tmp_path / "vit", arrays(tmp_path, LABELS), tmp_path / "new")
    assert torch.equal(torch.get_rng_state(), before)
    surrogate, unseen = opened(made), coloured(LABELS, seed=1)
    assert torch.equal(surrogate.predict(unseen), LABELS)
    assert surrogate.class_names() == ["0", "1", "2"]
    images = coloured(LABELS[:2], (32, 32))
    assert not torch.equal(attack(images, LABELS[:2], made, "cogo:steps=1,samples=1"), images)


def test_a_tomls_size_and_normalisation_are_saved_with_the_head(surrogate_folder, tmp_path):
    (tmp_path / "b.toml").write_text(f"model = '{surrogate_folder}'\nmean = 0.3\nstd = 0.2")
    made = adapt(tmp_path / "b.toml", arrays(tmp_path, LABELS), tmp_path / "new", size=16)
    own = opened(made).preprocessing
    assert (own.size, own.mean, own.std) == ((16, 16), (0.3,) * 3, (0.2,) * 3)


def test_wide_images_of_several_sizes_are_seen_whole(surrogate_folder, tmp_path):
    images = coloured(LABELS, (8, 40))
    images[..., 8:] = 0  # a centre crop would hold nothing
    data = [(image[..., : 30 + n % 5], int(LABELS[n])) for n, image in enumerate(images)]
    made = adapt(surrogate_folder, data, tmp_path / "new", batch_size=5)
    assert torch.equal(opened(made).predict(images[..., :32]), LABELS)


def test_a_head_near_chance_is_refused_and_nothing_is_written(surrogate_folder, tmp_path):
    unrelated = torch.randint(3, [60], generator=torch.Generator().manual_seed(0))
    one_large_class = [0] * 56 + [1] * 4
    for labels in (unrelated, one_large_class):
        with pytest.raises(CogoError, match="So near chance"):
            adapt(surrogate_folder, arrays(tmp_path, labels), tmp_path / "new")
        assert [path.name for path in tmp_path.iterdir()] == ["data.npz"]


def test_a_users_files_are_never_replaced(surrogate_folder, tmp_path, monkeypatch):
    data, out, save = arrays(tmp_path, LABELS), tmp_path / "new", job.save_with_head
    out.mkdir()

    def save_while_a_file_arrives(*arguments):
        (out / "config.json").write_text("mine")
        save(*arguments)

    monkeypatch.setattr(job, "save_with_head", save_while_a_file_arrives)
    with pytest.raises(OSError, match="not empty"):
        adapt(surrogate_folder, data, out)
    for taken in (out, data):
        with pytest.raises(CogoError, match="exists and is not empty"):
            adapt(surrogate_folder, data, taken)
    assert [path.read_text() for path in out.iterdir()] == ["mine"]


def test_classes_without_images_keep_their_place_and_are_named(cogo, surrogate_folder, tmp_path):
    data, out = arrays(tmp_path, 2 * LABELS), tmp_path / "new"
    made = cogo("adapt", surrogate_folder, "--data", data, "--out", out, "--classes", 6)
    assert "too robust on them: 1, 3, 5." in made.err
    assert opened(out).classes == 6
    assert torch.equal(opened(out).predict(coloured(LABELS, seed=1)), 2 * LABELS)


@pytest.mark.parametrize(
    ("folders", "options", "names", "labels"),
    [
        (["0", "2", "10"], {}, list(map(str, range(11))), [0, 2, 10]),
        (["01", "02", "03"], {"label_base": 1}, ["01", "02", "03"], [0, 1, 2]),
        (["1", "2", "3"], {"label_base": 0, "classes": 5}, list("01234"), [1, 2, 3]),
        (["a", "b", "c"], {"class_names": "c\nx\na\nb"}, list("cxab"), [2, 3, 0]),
        (["a", "b", "c"], {"skip": 8}, list("abc"), [None, 1, 2]),
    ],
)
def test_the_order_of_class_folders(folders, options, names, labels, tmp_path):
    if "class_names" in options:
        (tmp_path / "names.txt").write_text(options["class_names"])
        options = {"class_names": tmp_path / "names.txt"}
    found = examples(class_folders(tmp_path / "data", folders), **options)
    assert found.classes.names == names
    expected = dict(zip(folders, labels, strict=True))
    assert found.labels == [expected[name.partition("/")[0]] for name in found.images.names]


def test_a_data_set_keeps_its_own_order(tmp_path):
    photos = ImageFolder(class_folders(tmp_path, ["0", "2", "10"]))
    found = examples(photos)
    assert (found.classes.names, found.labels) == (["0", "10", "2"], photos.targets)


def test_names_are_sorted_over_all_the_data_whatever_is_taken(tmp_path):
    found = examples(arrays(tmp_path, ["z", "m"] * 6 + ["a"]), limit=12)
    assert (found.classes.names, found.labels) == (["a", "m", "z"], [2, 1] * 6)


def test_a_label_file_comes_before_the_folders(tmp_path):
    data = class_folders(tmp_path, ["a", "b", "c"])
    (data / "labels.csv").write_text("".join(f"{n}.png,{n % 2 + 1}\n" for n in range(24)))
    found = examples(data, label_base=1)
    assert found.classes.names == ["1", "2"]
    assert found.labels == [int(name[2:-4]) % 2 for name in found.images.names]


@pytest.mark.parametrize(
    ("folders", "options", "message"),
    [
        (["1", "2", "3"], {}, "Add --label-base 1"),
        (["0", "1", "2"], {"classes": 2}, "not within 0 to 1"),
        (["a", "b", "c"], {"classes": 4}, "does not say which"),
        (["train/a", "train/b", "val/a"], {}, "holds the class folders"),
        (["0", "1", "20240101"], {}, "too large for a class index"),
        (["a", "b", "c"], {"max_images": 9}, "too few"),
    ],
)
def test_classes_that_would_be_a_guess_are_refused(folders, options, message, tmp_path):
    with pytest.raises(CogoError, match=message):
        examples(class_folders(tmp_path, folders), **options)


def test_an_empty_folder_may_be_a_class(tmp_path):
    (class_folders(tmp_path, ["a", "c", "d"]) / "b").mkdir()
    with pytest.raises(CogoError, match="shifts the others' numbers"):
        examples(tmp_path)


def test_the_cap_is_shared_evenly_and_copies_count_once(tmp_path):
    labels = torch.tensor([0] * 30 + [1] * 3 + [2] * 20)
    data = arrays(tmp_path, labels.repeat(2), coloured(labels).repeat(2, 1, 1, 1))
    found = examples(data, max_images=21)
    assert (np.bincount(found.labels).tolist(), found.available) == ([9, 3, 9], 53)


def test_left_out_scores_are_those_of_a_fit_without_the_image():
    features = torch.randn(12, 20, generator=torch.Generator().manual_seed(0)).double() + 3
    ridge = Ridge(features, torch.tensor([0] * 7 + [1] * 3 + [2] * 2))
    inputs = F.pad(features, (0, 1), value=1)
    penalty = torch.tensor([0.1 * ridge.unit] * 20 + [0]).diag()

    def solved(shares):
        weighted = inputs.T * shares
        return inputs @ torch.linalg.solve(weighted @ inputs + penalty, weighted @ ridge.targets)

    expected = [solved(ridge.shares * (torch.arange(12) != n))[n] for n in range(12)]
    torch.testing.assert_close(ridge.left_out_scores(0.1), torch.stack(expected))
    torch.testing.assert_close(F.linear(features, *ridge.solve(0.1)), solved(ridge.shares))


def test_held_out_images_cannot_be_memorised():
    noise = torch.randn(60, 100, generator=torch.Generator().manual_seed(0))
    labels = torch.arange(60) % 2
    assert (fit_head(noise, labels, 2).logits(noise).argmax(1) == labels).sum() > 50
    assert (held_out_predictions(noise, labels, 2) == labels).sum() < 40


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_an_easy_task_does_not_saturate_the_softmax(unit):
    noise = torch.randn(24, 3, generator=torch.Generator().manual_seed(0))
    features = unit * (F.one_hot(LABELS) + 0.01 * noise)
    confidence = fit_head(features, LABELS, 3).logits(features).softmax(1)[range(24), LABELS]
    assert 0.85 < confidence.min() < confidence.max() < 0.97
