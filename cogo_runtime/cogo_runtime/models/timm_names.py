"""Resolves a timm name to the full name of its weights."""

import timm

from cogo_engine.errors import CogoError, suggestion


def pinned_name(name: str) -> str:
    """Adds the weights' tag, because a bare name means other weights in other timm versions."""
    bare = name.strip().lower().removeprefix("hf-hub:").removeprefix("timm/")
    architecture, _, tag = bare.partition(".")
    if not timm.is_model(architecture):
        raise CogoError(
            f"Unknown model '{name}'.{suggestion(architecture, timm.list_models())} Give a timm "
            "name, a Hugging Face owner/model, a folder with config.json and model.safetensors, "
            "or a .toml file."
        )
    known = timm.list_pretrained(f"{architecture}.*")
    default = timm.get_pretrained_cfg(architecture)
    tagged = f"{architecture}.{tag or (default and default.tag)}"
    if tagged.lower() not in map(str.lower, known):
        remedy = f"Use one of: {', '.join(known)}." if known else "Use a local checkpoint."
        raise CogoError(f"timm has no pretrained weights called '{name}'. {remedy}")
    return next(each for each in known if each.lower() == tagged.lower())
