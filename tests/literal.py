"""The paper's equations, one image and one number at a time. Shares no code with the product."""

import copy
import math

import numpy as np
import scipy.fft
import scipy.stats
import torch
import torch.nn.functional as F

from support import normalise


def enhance(x, normal, uniform, p):
    """Eq. 2 to 5. `normal` is the spectrum of the pixel noise, as the product draws it."""
    norm = "ortho" if p.dct == "orthonormal" else None
    _, height, width = x.shape
    low, span = (-1, 2) if p.input_range == "signed" else (0, 1)
    result = np.empty_like(x)
    for c in range(3):
        noise = p.sigma * scipy.fft.idctn(normal[c], norm="ortho")
        spectrum = scipy.fft.dctn(low + span * (x[c] + noise), norm=norm)  # Eq. 2
        is_dc = np.arange(height * width).reshape(height, width) == 0
        size = np.abs(spectrum)
        size = {"max": size, "log": np.log1p(size), "dc": size * is_dc, "ac": size * ~is_dc}
        energy = size[p.energy] / size[p.energy].max()  # Eq. 3
        enhanced = spectrum * (1 + p.gamma * energy)  # Eq. 4
        mask = np.empty_like(enhanced)
        for i in range(height):
            for j in range(width):
                r_i = p.mask_ramp + (1 - p.mask_ramp) * i / (height - 1)
                r_j = p.mask_ramp + (1 - p.mask_ramp) * j / (width - 1)
                mask[i, j] = p.mask_floor + p.mask_spread * uniform[c, i, j] * r_i * r_j
        if p.mask == "pixels":
            result[c] = scipy.fft.idctn(enhanced, norm=norm) * mask
        else:
            result[c] = scipy.fft.idctn(enhanced * mask, norm=norm)  # Eq. 5
    return (result - low) / span


def mutual_information(a, b, bins):
    joint = np.histogram2d(a, b, bins=bins)[0]
    n = len(a)
    return sum(
        joint[i, j] / n * math.log(joint[i, j] * n / (joint[i].sum() * joint[:, j].sum()))
        for i in range(bins)
        for j in range(bins)
        if joint[i, j]
    )


def correlation(a, b):
    return 0.0 if np.ptp(a) == 0 or np.ptp(b) == 0 else abs(scipy.stats.pearsonr(a, b)[0])


def pairs_from(draws, channels):
    count = len(draws) // 2
    pairs = []
    for u, v in zip(draws[:count], draws[count:], strict=True):
        first = int(u * channels)
        others = [*range(first + 1, channels), *range(first)]
        pairs.append((first, others[int(v * len(others))]))
    return pairs


def suppress_redundant(g, pairs, p):
    """Eq. 6 to 10, on a gradient [token, channel]."""
    information = [mutual_information(g[:, i], g[:, j], p.bins) for i, j in pairs]
    correlations = [correlation(g[:, i], g[:, j]) for i, j in pairs]
    tau_mi = p.beta_mi * np.mean(information)  # Eq. 6
    tau_corr = p.beta_corr * np.mean(correlations)  # Eq. 7
    result = g.copy()
    for channel in range(g.shape[1]):
        total = 0
        for pair, mi, r in zip(pairs, information, correlations, strict=True):
            if channel in pair:
                total += int(mi > tau_mi) + int(r > tau_corr)
        weight = 1 - p.alpha * total  # Eq. 8
        weight = max(p.min_weight, weight)  # Eq. 9
        result[:, channel] *= weight  # Eq. 10
    return result


def suppress_additional(g, p):
    c = p.distillation
    if c == "adaptive":
        ratio = np.linalg.norm(g[1]) / np.linalg.norm(np.delete(g, 1, axis=0))
        c = 1 / (1 + math.exp(-ratio))  # Eq. 12
    result = g.copy()
    result[1] *= c  # Eq. 13
    return result


def edited_gradient(model, x, label, pair_draws, p):
    """The input gradient of a plain ViT or DeiT, with attention (Eq. 11) written out."""
    model = copy.deepcopy(model).double()
    distilled = hasattr(model, "dist_token")

    def suppress(gradient, draws):
        g = gradient[0].numpy()
        g = suppress_redundant(g, pairs_from(draws, g.shape[1]), p)
        return torch.from_numpy(suppress_additional(g, p) if distilled else g)[None]

    image = torch.tensor(x[None], requires_grad=True)
    tokens = model._pos_embed(model.patch_embed(normalise(model, image)))
    for block, draws in zip(model.blocks, pair_draws, strict=True):
        qkv = block.attn.qkv(block.norm1(tokens))
        qkv.register_hook(lambda gradient, draws=draws: suppress(gradient, draws))
        heads = []
        for q, k, v in zip(
            *(t.chunk(block.attn.num_heads, 2) for t in qkv.chunk(3, 2)), strict=True
        ):
            scores = q @ k.transpose(1, 2) / math.sqrt(q.shape[2])
            scores.register_hook(lambda gradient: gradient * p.attention_damping)
            heads.append(scores.softmax(2) @ v)  # Eq. 11
        tokens = tokens + block.attn.proj(torch.cat(heads, 2))
        branch = block.mlp(block.norm2(tokens))
        branch.register_hook(lambda gradient: gradient * p.mlp_damping)
        tokens = tokens + branch
    F.cross_entropy(model.forward_head(model.norm(tokens)), torch.tensor([label])).backward()
    return image.grad[0].numpy()


def momentum_attack(pixels, levels, p, gradient_at):
    """The shared loop. `gradient_at(step, x)` is the step's gradient at x = clean + delta."""
    clean, eps = pixels / 255, levels / 255
    delta, m = np.zeros_like(clean), np.zeros_like(clean)
    for step in range(p.steps):
        g = gradient_at(step, clean + delta)  # Eq. 1
        m = p.momentum * m + g / np.abs(g).mean()
        delta = np.clip(delta + p.step_scale * eps / p.steps * np.sign(m), -eps, eps)
        delta = np.clip(clean + delta, 0, 1) - clean
    return np.rint((clean + delta) * 255).astype(np.uint8)
