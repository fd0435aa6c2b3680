"""Times a gradient pass of COGO beside torchattack's SSA, as shipped and tuned, in one process.

    pip install --no-deps --ignore-requires-python torchattack==1.7.2
    python tools/compare_speed.py

Contenders take turns, so that a machine whose speed drifts treats them alike.
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable

import skimage.data
import timm
import torch
import torch.nn.functional as F
import torchattack
from torchvision.transforms import Normalize

import cogo_runtime
from cogo_engine.devices import describe_device, has_native_bf16, resolve_device
from cogo_runtime.surrogate.precision import resolve_precision

SAMPLES = 20  # the default of both COGO and SSA
OURS = "COGO, cogo-runtime"


def photographs(count: int, size: tuple[int, int]) -> torch.Tensor:
    sources = [skimage.data.cat(), skimage.data.coffee(), skimage.data.astronaut()]
    resized = [
        F.interpolate(
            torch.tensor(photo).permute(2, 0, 1)[None], size, mode="bilinear", antialias=True
        )
        for photo in sources
    ]
    return torch.cat([resized[n % 3].roll(n, 3) for n in range(count)]).contiguous() / 255


def contenders(
    arguments: argparse.Namespace, device: torch.device
) -> dict[str, Callable[[], object]]:
    model = timm.create_model(arguments.model, pretrained=not arguments.random_weights)
    model = model.eval().to(device)
    config = model.pretrained_cfg
    normalise = Normalize(config["mean"], config["std"])
    images = photographs(arguments.images, config["input_size"][1:]).to(device)
    with torch.no_grad():
        labels = model(normalise(images)).argmax(1)

    frozen = copy.deepcopy(model).requires_grad_(False)
    steps = arguments.steps
    shipped = torchattack.SSA(model, normalise, device, steps=steps)
    frozen_only = torchattack.SSA(frozen, normalise, device, steps=steps)
    surrogate = model if arguments.random_weights else arguments.model
    work: dict[str, Callable[[], object]] = {
        OURS: lambda: cogo_runtime.attack(
            images, labels, surrogate, f"cogo:steps={steps}", device=device, progress=False
        ),
        "torchattack SSA, as shipped": lambda: shipped(images, labels),
        "torchattack SSA, frozen weights": lambda: frozen_only(images, labels),
    }
    if has_native_bf16(device):  # emulated, it is many times slower than fp32
        in_bf16 = copy.deepcopy(frozen).bfloat16()
        tuned = torchattack.SSA(in_bf16, lambda x: normalise(x).bfloat16(), device, steps=steps)
        work["torchattack SSA, frozen and bf16"] = lambda: tuned(images, labels)
    return work


def seconds(work: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    work()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--model", default="vit_base_patch16_224.augreg2_in21k_ft_in1k")
    parser.add_argument("--images", type=int, default=4, help="also the peer's batch size")
    parser.add_argument("--steps", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    arguments = parser.parse_args()
    device = resolve_device(arguments.device)
    passes = arguments.images * arguments.steps * SAMPLES

    work = contenders(arguments, device)
    rounds = [
        {name: 1000 * seconds(each, device) / passes for name, each in work.items()}
        for _ in range(1 + arguments.rounds)
    ][1:]  # the first round warms up

    print(
        f"{arguments.model}; {describe_device(device)}; "
        f"ours in {resolve_precision('auto', device)}; "
        f"torch {torch.__version__}; {arguments.rounds} rounds of {passes} passes\n"
    )
    print("| contender | ms a pass, median (range) | times ours, median (range) |\n|---|---:|---:|")
    for name in work:
        times = [each[name] for each in rounds]
        ratios = [each[name] / each[OURS] for each in rounds]
        print(
            f"| {name} | {statistics.median(times):.4g} ({min(times):.4g} to {max(times):.4g}) "
            f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |"
        )


if __name__ == "__main__":
    main()
