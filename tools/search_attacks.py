"""Races attacks on the same images, and drops each one as soon as it is clearly behind.

    python tools/search_attacks.py imagenet-320 --attack cogo-plus:passes=20 --vary zoom=0,0.3

`--vary` adds the first attack with one parameter changed; `--grid` replaces each attack by every
combination. The defaults are the tuning set: the first 160 images, ViT-B/16 and ResNet-18.

The race is judged on a soft success rate, a logistic function of how far the true class has fallen
behind. It ranks attacks as the success rate does, with fewer images. The winner's figures flatter
it, so report on other images.
"""

import argparse
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from scipy.special import expit
from scipy.stats import ttest_rel

import cogo_runtime
from cogo_engine.devices import resolve_device
from cogo_runtime.attacks.presets import Preset, parse_attack
from cogo_runtime.data.image_set import FoundImages
from cogo_runtime.data.options import DataOptions
from cogo_runtime.models.spec import resolve_spec
from cogo_runtime.models.targets import open_target
from cogo_runtime.run.sweep import sweep_attacks
from cogo_runtime.surrogate.loading import load_surrogate

TARGETS = ["vit_base_patch16_224", "resnet18"]

Leads = np.ndarray
"""[image, target]: the true class's logit less its best rival's. NaN where wrong when clean."""


def soft_success(leads: Leads) -> np.ndarray:
    """For each image, in percent."""
    return 100 * np.nanmean(expit(-leads), axis=1)


def success(leads: Leads) -> np.ndarray:
    return 100 * np.nanmean(np.where(np.isnan(leads), np.nan, leads < 0), axis=1)


def race(
    names: Iterable[str], measure: Callable[[str, slice], Leads], rounds: list[slice], risk: float
) -> dict[str, Leads]:
    """`risk` bounds the chance that a given rival unseats the truly best one, over all rounds."""
    parts: dict[str, list[Leads]] = {name: [] for name in names}
    running = list(parts)
    for images in rounds:
        for name in running:
            parts[name].append(measure(name, images))
        scores = {name: soft_success(np.concatenate(parts[name])) for name in running}
        best = max(scores.values(), key=np.mean)
        doubt = {n: ttest_rel(best, s, alternative="greater").pvalue for n, s in scores.items()}
        running = [name for name in running if not doubt[name] < risk / len(rounds)]
    return {name: np.concatenate(each) for name, each in parts.items()}


def difference(own: np.ndarray, reference: np.ndarray) -> str:
    """On the images that both reached."""
    count = min(len(own), len(reference))
    own, reference = own[:count], reference[:count]
    if (own == reference).all():
        return ""
    low, high = ttest_rel(own, reference).confidence_interval()
    return f"{(own - reference).mean():+.1f} ({low:+.1f} to {high:+.1f})"


def print_table(results: dict[str, Leads], targets: list[str]) -> None:
    first = next(iter(results.values()))
    print(f"| attack | images | {' | '.join(targets)} | mean | less the first | the same, soft |")
    for name, leads in results.items():
        rates = 100 * (leads < 0).sum(0) / np.isfinite(leads).sum(0)
        cells = [f"`{name}`", len(leads), *(f"{rate:.1f}" for rate in (*rates, rates.mean()))]
        cells += [difference(rate(leads), rate(first)) for rate in (success, soft_success)]
        print(f"| {' | '.join(map(str, cells))} |")


def candidates(attacks: list[str], grid: list[str], vary: list[str]) -> dict[str, Preset]:
    def axes(texts: list[str]) -> dict[str, list[str]]:
        return {key: values.split(",") for key, values in (text.split("=", 1) for text in texts)}

    presets = sweep_attacks(list(map(parse_attack, attacks)), axes(grid))
    for key, values in axes(vary).items():
        presets += sweep_attacks(presets[:1], {key: values})
    return {preset.name: preset for preset in presets}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--attack", action="append", required=True)
    parser.add_argument("--vary", action="append", default=[], metavar="KEY=V1,V2")
    parser.add_argument("--grid", action="append", default=[], metavar="KEY=V1,V2")
    parser.add_argument("--surrogate", default="vit_small_patch16_224")
    parser.add_argument("--target", action="append")
    parser.add_argument("--eps", default="8/255")
    parser.add_argument("--limit", type=int, default=160)
    parser.add_argument("--round", type=int, default=20, help="images between two decisions")
    parser.add_argument("--risk", type=float, default=0.1, help="0 drops no attack")
    arguments = parser.parse_args()
    presets = candidates(arguments.attack, arguments.grid, arguments.vary)
    names = arguments.target or TARGETS

    surrogate = load_surrogate(resolve_spec(arguments.surrogate), resolve_device("auto"), "fp32")
    found = FoundImages(DataOptions(data=arguments.data, limit=arguments.limit))
    folder = found.labelled_for([surrogate])
    pixels = torch.from_numpy(folder.load(slice(None), surrogate.size))
    labels = torch.tensor(folder.labels)
    targets = [open_target(resolve_spec(name), "auto", "auto") for name in names]

    def leads_of(images: torch.Tensor, classes: torch.Tensor) -> Leads:
        scores = torch.stack([torch.cat([*map(each, images.split(16))]) for each in targets], 1)
        true_class = classes[:, None, None].expand(-1, len(targets), 1)
        rival = scores.scatter(2, true_class, -torch.inf).amax(2)
        return (scores.gather(2, true_class)[..., 0] - rival).numpy()

    was_right = leads_of(pixels, labels) > 0
    kept = was_right.any(1)
    pixels, labels, was_right = pixels[kept], labels[kept], was_right[kept]

    def measure(name: str, part: slice) -> Leads:
        method = arguments.surrogate, presets[name], arguments.eps
        images = cogo_runtime.attack(pixels[part], labels[part], *method, progress=False)
        return np.where(was_right[part], leads_of(images, labels[part]), np.nan)

    rounds = [slice(n, n + arguments.round) for n in range(0, len(pixels), arguments.round)]
    print_table(race(presets, measure, rounds, arguments.risk), names)


if __name__ == "__main__":
    main()
