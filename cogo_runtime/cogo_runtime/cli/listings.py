"""The text of `cogo list`."""

import textwrap
from collections.abc import Mapping

from cogo_runtime.attacks.parts import LOSSES, RULES, VIEWS, known_names
from cogo_runtime.attacks.presets import ATTACKS, PRESETS, find_preset


def _indented(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")


def attacks() -> str:
    lines = ["Attacks, given as NAME[:KEY=VALUE,...], with their defaults:"]
    for method in known_names("attack", ATTACKS):
        preset = find_preset(method)()
        attack = preset.build()
        settings = ", ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in preset.model_dump(exclude={"view", "rule", "loss"}).items()
            if preset.takes(key)
        )
        cost = f"{attack.gradient_passes} gradient passes"
        if attack.queries:
            cost = f"up to {attack.queries} queries"
        lines += [
            f"\n{method} ({cost} for each image)",
            _indented(preset.__doc__ or ""),
            _indented(settings or "no parameters"),
        ]
    lines.append("\nAll but noise and square take more parts, as in tgr:view=dim+tim,loss=logit:")
    parts: dict[str, Mapping[str, object]] = {"view": VIEWS, "rule": RULES, "loss": LOSSES}
    lines += [_indented(f"{k}: {', '.join(known_names(k, names))}") for k, names in parts.items()]
    return "\n".join(lines)


def architectures() -> str:
    needs_sites = {name: bool(preset().build().site_kinds) for name, preset in PRESETS.items()}
    with_sites, without = (
        ", ".join(name for name in PRESETS if needs_sites[name] == needed)
        for needed in (True, False)
    )
    return "\n".join(
        [
            f"Surrogates for {with_sites}:",
            _indented(
                "timm's ViT (vit_*, flexivit_*), DeiT (deit_*, deit3_*, distilled too), CaiT "
                "(cait_*), Visformer (visformer_*), PiT (pit_*), Swin (swin_*), TNT (tnt_*) and "
                "ConViT (convit_*), and any nn.Module built from their blocks"
            ),
            _indented("Hugging Face ViT, DeiT and DINOv2"),
            f"Surrogates for {without}:",
            _indented("Any timm or Hugging Face classifier, or any differentiable nn.Module"),
            "Targets:",
            _indented(
                "Any timm or Hugging Face classifier, an ONNX file or TensorRT engine, or any "
                "Python callable"
            ),
        ]
    )
