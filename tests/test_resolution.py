"""Attacks at the images' own sizes, through the models' resize."""

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms

import cogo_runtime
from cogo_engine.preprocessing import Preprocessing
from cogo_runtime import CogoError
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from cogo_runtime.run.store import RunStore
from support import CPU, make_images, save_checkpoint, stored_files
from tints import TintModel, is_strong, trained_vit, write_tint_target, write_tints

SIZES = (32, 32), (50, 70), (20, 12), (50, 70), (64, 40)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sizes")
    write_tints(folder / "data", 20, SIZES)
    save_checkpoint(trained_vit(), folder / "vit")
    write_tint_target(folder)
    evaluate(folder, out=folder / "run")
    return folder / "run"


def evaluate(folder, **options):
    attacks = ["cogo:samples=1", "square:queries=20"]
    defaults = {"attacks": attacks, "resolution": "own", "progress": False}
    arguments = folder / "data", folder / "vit"
    return cogo_runtime.evaluate(*arguments, targets=folder / "target.toml", **defaults | options)


def test_saved_images_keep_their_size_and_the_budget_and_fool_the_target(cogo, run, tmp_path):
    assert cogo("images", run, "--out", tmp_path).status == 0
    target, fooled = open_target(resolve_spec(run.parent / "target.toml"), "auto", "cpu"), set()
    paths = [path for path in tmp_path.rglob("0*.png") if "cogo" in str(path.relative_to(tmp_path))]
    assert len(paths) == 20
    for path in paths:
        clean, found = (np.array(Image.open(p)) for p in (run.parent / "data" / path.name, path))
        assert np.abs(found.astype(int) - clean).max() == 8
        if target(torch.from_numpy(found).permute(2, 0, 1)[None]).argmax() != int(path.stem) % 3:
            fooled.add(int(path.stem))
    assert fooled == {index for index in range(20) if not is_strong(index)}
    cells = cogo_runtime.load_report(run).cells
    assert [cell.fooled for cell in cells if cell.attack.startswith("cogo")] == [12]


def test_every_reader_takes_mixed_sizes(cogo, run, tmp_path):
    target = run.parent / "target.toml"
    for arguments in (
        ("report", run, "--format", "html", "--output", tmp_path / "page.html"),
        ("parity", run, "--target", target, "--target", write_tint_target(tmp_path, (0.1, 0, 0))),
        ("bundle", run, "--target", target, "--out", tmp_path / "bundle"),
    ):
        done = cogo(*arguments)
        assert done.status == 0, done.err


def test_the_batch_size_changes_nothing(run, tmp_path):
    for batch in (1, 7):
        options = {"attacks": "pgd", "batch_size": batch, "device": "cpu", "precision": "fp32"}
        evaluate(run.parent, out=tmp_path / str(batch), **options)
    assert stored_files(tmp_path / "1") == stored_files(tmp_path / "7")


def test_a_run_keeps_its_resolution(run):
    with pytest.raises(CogoError, match="--resolution"):
        evaluate(run.parent, out=run, resolution="model")


@pytest.mark.parametrize("resolution", ["0", "big", "4096x4096", "10x"])
def test_a_wrong_resolution_is_refused(run, resolution):
    with pytest.raises(CogoError, match="model, own, or HEIGHTxWIDTH"):
        evaluate(run.parent, resolution=resolution)


def test_a_huge_image_is_refused_before_any_work(tmp_path):
    data = write_tints(tmp_path / "data", 3)
    Image.new("RGB", (2049, 2048)).save(data / "001.png")
    with pytest.raises(CogoError, match=r"001\.png.*--resolution"):
        cogo_runtime.evaluate(data, TintModel(), targets=TintModel(), resolution="own")


def test_a_cropping_surrogate_leaves_the_border_alone(surrogate_folder, tmp_path):
    (tmp_path / "s.toml").write_text(f"model = '{surrogate_folder}'\ncrop = 0.5\n")
    images = make_images(2, (64, 64))
    changed = cogo_runtime.attack(images, None, tmp_path / "s.toml", "mim") != images
    assert changed[:, :, 16:48, 16:48].sum() == changed.sum() > 0


@pytest.mark.parametrize("size", [(50, 91), (77, 40), (20, 20), (32, 45), (3, 400)])
@pytest.mark.parametrize("crop", [1, 0.875])
def test_shorter_side_is_torchvisions_resize_and_centre_crop(size, crop):
    images = make_images(1, size)
    own = Preprocessing((32, 32), pixel_range=255, crop=crop, resize="shorter-side")
    picture = Image.fromarray(images[0].permute(1, 2, 0).numpy())
    resized = transforms.Resize(int(32 / crop), Image.Resampling.BICUBIC)(picture)
    expected = torch.from_numpy(np.array(transforms.CenterCrop(32)(resized))).permute(2, 0, 1)
    assert (own(images, CPU)[0] - expected).abs().max() <= (size == (3, 400))


def test_a_gate_aims_its_attack_at_the_part_that_the_target_keeps(run, tmp_path):
    target = write_tint_target(tmp_path, settings="crop = 0.5\nresize = 'shorter-side'")
    data, out = write_tints(tmp_path / "data", 2, [(40, 80)]), tmp_path / "gate"
    cogo_runtime.gate(target, data, run.parent / "vit", "mim", out, min_robust=0.5)
    store = RunStore(out)
    manifest = store.read_manifest()
    (images,) = (each for each in manifest.sets if each.attack == "mim")
    changed = store.read_clean(manifest, images, 0) != store.read_adversarial(manifest, images, 0)
    assert changed[:, :, 10:30, 30:50].sum() == changed.sum() > 2000
