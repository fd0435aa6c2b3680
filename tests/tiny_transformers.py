"""Small random-weight Hugging Face models. Apart from `support`, as they are slow to import."""

import torch
import transformers

from support import SIZE


def save_transformers(name, folder):
    """Saves a model of that class with a processor, whose mean and std are 0.5."""
    kind = getattr(transformers, name)
    shape = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = kind.config_class(
        image_size=SIZE, patch_size=8, num_hidden_layers=2, initializer_range=0.3, **shape
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = kind(config).eval()
    model.save_pretrained(folder)
    transformers.ViTImageProcessorPil(size={"height": SIZE, "width": SIZE}).save_pretrained(folder)
    return model
