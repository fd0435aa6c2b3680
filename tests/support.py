"""Small random-weight models and images."""

from pathlib import Path

import timm
import torch
import torch.nn.functional as F
from PIL import Image
from timm.models import save_for_hf

from cogo_runtime.attacks.presets import build_attack
from cogo_runtime.models.classifier import adopt_module
from cogo_runtime.surrogate.model import Surrogate

ROOT = Path(__file__).resolve().parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
CPU = torch.device("cpu")
CLASSES = 10
SIZE = 32
DISTILLED = "deit_tiny_distilled_patch16_224"


def tiny_vit(name="vit_tiny_patch16_224", seed=0, **overrides):
    shape = {"img_size": SIZE, "patch_size": 8, "embed_dim": 32, "depth": 3, "num_heads": 2}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = timm.create_model(name, **{"num_classes": CLASSES} | shape | overrides)
        # timm's initial weights are so small that attention would hardly touch the gradient.
        for parameter in model.parameters():
            spread = parameter[0].numel() ** -0.5 if parameter.ndim > 1 else 0.1
            parameter.data += spread * torch.randn_like(parameter)
    return model.eval()


def make_surrogate(model, dtype=torch.float32, device=CPU, size=None):
    return Surrogate(adopt_module(model, "tiny", size), device, dtype)


def shortened(method, steps):
    """With at most two samples. cogo-plus gets its budget in steps."""
    if method == "cogo-plus":
        return f"{method}:passes={2 * steps}"
    samples = ",samples=2" * (build_attack(method).samples > 1)
    return method if method == "noise" else f"{method}:steps={steps}{samples}"


def save_checkpoint(model, folder, **config):
    folder.mkdir(parents=True, exist_ok=True)
    save_for_hf(model, folder, config or None, safe_serialization=True)
    return folder


def make_images(count, size=(SIZE, SIZE), seed=0):
    """Smooth, with some pure black and white, where clipping matters."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.rand(count, 3, 4, 4, generator=generator) * 1.6 - 0.3
    smooth = F.interpolate(coarse, size, mode="bilinear")
    grain = 0.02 * torch.randn(smooth.shape, generator=generator)
    return ((smooth + grain).clamp(0, 1) * 255).round().byte()


def write_folder(folder, count=None, labels=None, size=(SIZE, SIZE)):
    folder.mkdir(parents=True)
    images = make_images(count or len(labels), size)
    for index, image in enumerate(images):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{index:03}.png")
    if labels is not None:
        rows = "".join(f"{index:03}.png,{label}\n" for index, label in enumerate(labels))
        (folder / "labels.csv").write_text("filename,label\n" + rows)
    return folder


def normalise(model, images):
    mean, std = (
        torch.tensor(model.pretrained_cfg[key], dtype=images.dtype).view(3, 1, 1)
        for key in ("mean", "std")
    )
    return (images - mean) / std


def plain_timm_scores(folder, pixels, crop=1.0):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model) | {"crop_pct": crop}
    transform = timm.data.create_transform(**config)
    inputs = [transform(Image.fromarray(image.permute(1, 2, 0).numpy())) for image in pixels]
    return model(torch.stack(inputs)).detach().double()


def stored_files(run):
    return {path.relative_to(run): path.read_bytes() for path in run.rglob("*.parquet")}


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())
