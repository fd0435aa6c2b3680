"""Times gradient passes beside torchattack's, as shipped and tuned, in one process.

    pip install --no-deps --ignore-requires-python torchattack==1.7.2
    python tools/compare_speed.py [--attack all]

COGO meets SSA, which has the same 20 samples a step. Contenders take turns, so that a machine
whose speed drifts treats them alike.
"""

import argparse
import copy
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import timm
import torch
import torchattack
from torchvision.transforms import Normalize

import cogo_runtime
from cogo_engine.devices import describe_device, has_native_bf16, resolve_device
from cogo_runtime.benchmark.clock import timed
from cogo_runtime.benchmark.inputs import photographs

HOOKS = {"hook_cfg": "vit_base_patch16_224"}
PEERS = {
    "cogo": torchattack.SSA,
    "ssa": torchattack.SSA,
    "bsr": torchattack.BSR,
    "sini": partial(torchattack.SINIFGSM, m=5),
    "dim": torchattack.DIFGSM,
    "tim": torchattack.TIFGSM,
    "mim": torchattack.MIFGSM,
    "pgd": torchattack.PGD,
    "pna": partial(torchattack.PNAPatchOut, **HOOKS),
    "tgr": partial(torchattack.TGR, **HOOKS),
    "att": partial(torchattack.ATT, **HOOKS),
}


def contenders(
    name: str, model: Any, arguments: argparse.Namespace, device: torch.device
) -> tuple[dict[str, Callable[[], object]], int]:
    """Also the passes in one call. Each peer gets a copy, since some leave hooks behind."""
    config, samples = model.pretrained_cfg, cogo_runtime.build_attack(name).samples
    steps = max(1, arguments.passes // samples)
    normalise = Normalize(config["mean"], config["std"])
    images = photographs(arguments.images, config["input_size"][1:]).to(device) / 255
    with torch.no_grad():
        labels = model(normalise(images)).argmax(1)

    def peer(frozen: bool, dtype: torch.dtype = torch.float32) -> Callable[[], object]:
        own = copy.deepcopy(model).requires_grad_(not frozen).to(dtype)
        attack = PEERS[name](own, lambda x: normalise(x).to(dtype), device, steps=steps)
        return partial(attack, images, labels)

    surrogate, method = (
        model if arguments.random_weights else arguments.model,
        f"{name}:steps={steps}",
    )
    options = {"device": device, "precision": arguments.precision, "progress": False}
    options["compile"] = arguments.compile or None
    work = {
        "ours": partial(cogo_runtime.attack, images, labels, surrogate, method, **options),
        "as shipped": peer(frozen=False),
    }
    if not arguments.shipped_only:
        # Emulated bf16 is many times slower than fp32.
        work["tuned"] = peer(True, torch.bfloat16 if has_native_bf16(device) else torch.float32)
    return work, len(images) * cogo_runtime.build_attack(method).gradient_passes


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--attack", action="append", choices=[*PEERS, "all"], help="default: cogo")
    parser.add_argument("--model", default="vit_base_patch16_224.augreg2_in21k_ft_in1k")
    parser.add_argument("--precision", default="auto", help="ours")
    parser.add_argument("--images", type=int, default=4, help="also the peer's batch size")
    parser.add_argument("--passes", type=int, default=4, help="for each image; at least one step")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--compile", action="store_true", help="ours, as a large job on CUDA is")
    parser.add_argument("--shipped-only", action="store_true", help="leave out the tuned peer")
    parser.add_argument("--random-weights", action="store_true", help="download nothing")
    arguments = parser.parse_args()
    device, names = resolve_device(arguments.device), arguments.attack or ["cogo"]
    model = timm.create_model(arguments.model, pretrained=not arguments.random_weights)
    model = model.eval().to(device)

    print(f"{arguments.model}; {describe_device(device)}; torch {torch.__version__}\n")
    print("| attack | contender | ms a pass | times ours (range) |\n|---|---|---:|---:|")
    for name in PEERS if "all" in names else names:
        work, passes = contenders(name, model, arguments, device)
        rounds = [
            {who: 1000 * timed(call, device) / passes for who, call in work.items()}
            for _ in range(1 + arguments.rounds)
        ][1:]  # the first round warms up
        for who in work:
            ratios = [each[who] / each["ours"] for each in rounds]
            print(
                f"| {name} | {who} | {statistics.median(each[who] for each in rounds):.4g} "
                f"| {statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
