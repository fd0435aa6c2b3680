"""Compares the success of MIM, DIM and SSA with torchattack's, on the same images and settings.

    pip install --no-deps --ignore-requires-python torchattack==1.7.2
    python tools/compare_success.py DIR --limit 64

DIR has images and a labels.csv. Both sides run the surrogate at the same precision.
"""

import argparse
from pathlib import Path

import numpy as np
import timm
import torch
import torchattack
from scipy.stats import t as student
from torchvision.transforms import Normalize

import cogo_runtime
from cogo_engine.devices import resolve_device
from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.data.options import DataOptions
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from cogo_runtime.surrogate.loading import load_surrogate
from cogo_runtime.surrogate.precision import PRECISIONS, resolve_precision

LEVELS = 8
TARGETS = ("vit_base_patch16_224", "resnet18", "resnet50", "inception_v3")


def pairings(samples: int) -> list[tuple[str, type, dict[str, int]]]:
    """torchattack's defaults, in our spelling. Its SSA keeps no momentum from step to step."""
    return [
        ("mim", torchattack.MIFGSM, {}),
        ("dim:ratio=0.9,probability=1,resampling=nearest", torchattack.DIFGSM, {}),
        (
            f"ssa:samples={samples},sigma={LEVELS}/255,gradient=through-view",
            torchattack.SSA,
            {"num_spectrum": samples},
        ),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--surrogate", default="vit_small_patch16_224")
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--limit", type=int, default=64)
    parser.add_argument("--samples", type=int, default=2, help="SSA's, for each step")
    arguments = parser.parse_args()

    device = resolve_device("auto")
    dtype = PRECISIONS[resolve_precision("auto", device)]
    model = timm.create_model(arguments.surrogate, pretrained=True).eval()
    config = model.pretrained_cfg
    normalise = Normalize(config["mean"], config["std"])
    found = FoundImages(
        DataOptions(data=arguments.data, skip=arguments.skip, limit=arguments.limit)
    )
    precision = resolve_precision("auto", device)
    folder = found.labelled_for(
        [load_surrogate(resolve_spec(arguments.surrogate), device, precision)]
    )
    pixels = torch.from_numpy(folder.load(slice(None), config["input_size"][1:]))
    labels = torch.tensor(folder.labels)
    targets = [open_target(resolve_spec(name), "auto", "auto") for name in TARGETS]
    model = model.requires_grad_(False).to(device, dtype)

    def right(images: torch.Tensor) -> np.ndarray:
        """[target, image]"""
        answers = (torch.cat([each(x).argmax(1) for x in images.split(4)]) for each in targets)
        return np.stack([(classes == labels).numpy() for classes in answers])

    def by_peer(peer_class: type, options: dict[str, int]) -> torch.Tensor:
        peer = peer_class(
            lambda x: model(normalise(x).to(dtype)).float(),
            device=device,
            eps=LEVELS / 255,
            **options,
        )
        batches = zip(pixels.to(device).split(4), labels.to(device).split(4), strict=True)
        return (torch.cat([peer(x / 255, y).detach() for x, y in batches]) * 255).round().byte()

    was_right = right(pixels)

    def shares(adversarial: torch.Tensor) -> np.ndarray:
        """Each image's part of the mean success rate, in percent; they average to that mean."""
        fooled = was_right & ~right(adversarial.cpu())
        return 100 * (fooled / was_right.mean(1, keepdims=True)).mean(0)

    torch.manual_seed(0)
    print("| method | ours | torchattack | difference (95% interval) |\n|---|---:|---:|---:|")
    for method, peer_class, options in pairings(arguments.samples):
        ours = shares(
            cogo_runtime.attack(pixels, labels, arguments.surrogate, method, LEVELS / 255)
        )
        theirs = shares(by_peer(peer_class, options))
        gap = ours - theirs
        margin = student.ppf(0.975, len(gap) - 1) * gap.std(ddof=1) / len(gap) ** 0.5
        print(
            f"| `{method}` | {ours.mean():.1f} | {theirs.mean():.1f} "
            f"| {gap.mean():+.1f} ({gap.mean() - margin:+.1f} to {gap.mean() + margin:+.1f}) |",
            flush=True,
        )


if __name__ == "__main__":
    main()
