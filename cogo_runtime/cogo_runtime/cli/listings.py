"""The text of `cogo list`."""

import textwrap

from cogo_runtime.attacks.presets import PRESETS
from cogo_runtime.surrogate.sites import ATTENTION_CLASSES


def _indented(text: str) -> str:
    return textwrap.fill(text, 100, initial_indent="    ", subsequent_indent="    ")


def attacks() -> str:
    lines = ["Attacks, given as NAME[:KEY=VALUE,...], with their defaults:"]
    for method, preset in PRESETS.items():
        settings = ", ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in preset().model_dump().items()
        )
        lines += [
            f"\n{method} ({preset().build().gradient_passes} gradient passes for each image)",
            _indented(preset.__doc__ or ""),
            _indented(settings or "no parameters"),
        ]
    return "\n".join(lines)


def architectures() -> str:
    classes = ", ".join(attention.__name__ for attention in ATTENTION_CLASSES)
    return "\n".join(
        [
            "Surrogates for cogo and cogo-literal:",
            _indented(
                "ViT (timm's vit_* and flexivit_*), DeiT (deit_* and deit3_*, distilled too)"
            ),
            _indented(f"Any nn.Module whose attention is one of timm's {classes}"),
            "Surrogates for mim and noise:",
            _indented("Any timm classifier, or any differentiable nn.Module"),
            "Targets:",
            _indented("Any timm classifier, an ONNX file with a .toml, or any Python callable"),
        ]
    )


def presets() -> str:
    return "Presets: none in this release. Save a run's options in a file for 'cogo run FILE.toml'."


LISTINGS = {"attacks": attacks, "architectures": architectures, "presets": presets}
