"""The baselines' formulas, one image at a time. Shares no code with the product.

Random numbers are taken from the product's draws, so that the results can be compared exactly.
"""

import copy
import math
from collections import defaultdict
from fractions import Fraction
from functools import partial

import numpy as np
import scipy.fft
import scipy.ndimage
import torch
import torch.nn.functional as F

from support import normalise


def forward(model, x, edit=None):
    """A plain ViT's logits and block outputs. `edit(kind, block, gradient)` changes gradients."""

    def site(kind, block, tensor):
        if edit:
            tensor.register_hook(lambda g: torch.from_numpy(edit(kind, block, g[0].numpy()))[None])
        return tensor

    tokens, outputs = model._pos_embed(model.patch_embed(normalise(model, x[None]))), []
    for index, block in enumerate(model.blocks):
        qkv = site("qkv", index, block.attn.qkv(block.norm1(tokens)))
        q, k, v = (torch.stack(t.chunk(block.attn.num_heads, 2), 1) for t in qkv.chunk(3, 2))
        scores = site("attention", index, q @ k.mT / math.sqrt(q.shape[-1]))
        mixed = torch.cat((scores.softmax(-1) @ v).unbind(1), 2)
        tokens = tokens + site("proj", index, block.attn.proj(mixed))
        tokens = tokens + site("mlp", index, block.mlp(block.norm2(tokens)))
        outputs.append(tokens)
    return model.forward_head(model.norm(tokens)), outputs


def extreme_parts(kind, g):
    """Index expressions for the extreme set: [head, query, key] or [token, channel]."""
    for find in (np.argmax, np.argmin):
        if kind == "attention" and g.shape[1] == 1:
            for key in range(g.shape[2]):
                yield np.s_[find(g[:, 0, key]), 0, key]
        elif kind == "attention":
            for head in range(len(g)):
                row, column = np.unravel_index(find(g[head]), g[head].shape)
                yield np.s_[head, row, :]
                yield np.s_[head, :, column]
        else:
            for channel in range(g.shape[1]):
                yield np.s_[find(g[:, channel]), channel]


def scaled_extremes(kind, g, factor):
    result = g.copy()
    for part in extreme_parts(kind, g):
        result[part] *= factor
    return result


def tgr_edit(kind, block, g):
    factors = {"attention": 0.25, "qkv": 0.75, "mlp": 0.5}
    return scaled_extremes(kind, g * factors[kind], 0) if kind in factors else g


def pna_edit(kind, block, g):
    return g * 0 if kind == "attention" else g


def gns_edit(kind, block, g):
    if kind != "qkv":
        return g * 0.5 if kind in ("attention", "mlp") else g
    s = np.abs(g).mean(0)
    z = (s - s.mean()) / s.std()
    return g * np.array([1 if each > 0.6 else math.tanh(abs(each)) for each in z])


def att_edit(depth):
    previous = {}

    def edit(kind, block, g):
        if kind == "proj":
            return g
        factor = {"attention": 0.45, "qkv": 0.7, "mlp": 0.65}[kind]
        g = g * (0 if kind == "attention" and block >= round(depth * 10 / 12) else factor)
        v = previous.get(kind, 0)
        phi = np.clip(0.5 + 0.01 * (1 - math.sqrt(g.var() / v)), 0, 1) if v else 0.5
        g = scaled_extremes(kind, g, phi)
        previous[kind] = g.var()
        return g

    return edit


def att_importance(model, clean, patch):
    logits, outputs = forward(model, clean.clone().requires_grad_(), att_edit(len(model.blocks)))
    feature = outputs[-2]
    (gradient,) = torch.autograd.grad(logits.sum(), feature)
    tokens = (feature.detach() * gradient).sum(2)[0, model.num_prefix_tokens :]
    grid = tokens.view(1, 1, *model.patch_embed.grid_size)
    smooth = F.interpolate(grid, clean.shape[1:], mode="bilinear")[0, 0]
    means = torch.tensor([[p.mean() for p in row.split(patch, 1)] for row in smooth.split(patch)])
    return (means - means.min()) / (means.max() - means.min())


def patch_mask(kept, patch, shape):
    mask = torch.zeros(shape, dtype=torch.float64)
    for row, column in np.argwhere(np.asarray(kept)):
        mask[:, row * patch : (row + 1) * patch, column * patch : (column + 1) * patch] = 1
    return mask


def resize_and_pad(x, draws, ratio=1.1, probability=0.5, mode="bilinear"):
    chance, size, *offsets = draws.tolist()
    if chance >= probability:
        return x
    sides, pads = [], []
    for length, offset in zip(x.shape[1:], offsets, strict=True):
        low, high = sorted((length, int(ratio * length)))
        side = low + int(size * (high - low))
        before = int(offset * (high - side + 1))
        sides.append(side)
        pads = [before, high - side - before, *pads]
    return resize(F.pad(resize(x, sides, mode), pads), x.shape[1:], mode)


def resize(x, size, mode):
    if mode == "bilinear":
        return F.interpolate(x[None], size, mode=mode)[0]
    rows, columns = (
        torch.arange(new) * old // new for old, new in zip(x.shape[1:], size, strict=True)
    )
    return x[:, rows][:, :, columns]


def blur(g, size=15):
    bell = np.exp(-(np.linspace(-3, 3, size) ** 2) / 2)
    kernel = np.outer(bell, bell) / np.outer(bell, bell).sum()
    return torch.tensor(np.stack([scipy.ndimage.convolve(c, kernel, mode="constant") for c in g]))


def spectrum_view(x, draws, ramp):
    normal, uniform = draws.double().numpy()
    noise = 16 / 255 * scipy.fft.idctn(normal, axes=(1, 2), norm="ortho")
    r = np.linspace(ramp, 1, x.shape[1])
    spectrum = scipy.fft.dctn(x.detach().numpy() + noise, axes=(1, 2))
    return torch.tensor(scipy.fft.idctn(spectrum * (0.5 + uniform * np.outer(r, r)), axes=(1, 2)))


def rotate(strip, radians, mode="bilinear"):
    """About the centre, with zeros outside."""
    _, height, width = strip.shape
    y, x = torch.meshgrid(
        *(torch.arange(n, dtype=torch.float64) - (n - 1) / 2 for n in (height, width)),
        indexing="ij",
    )
    cos, sin = math.cos(radians), math.sin(radians)
    grid = torch.stack([(x * cos - y * sin) * 2 / width, (y * cos + x * sin) * 2 / height], -1)
    return F.grid_sample(strip[None], grid[None], mode, align_corners=False)[0]


def shuffled(x, axis, lengths, order):
    weights = 1 + lengths.double()
    edges = [0, *(round(float(e / weights.sum() * x.shape[axis])) for e in weights.cumsum(0))]
    parts = x.split(np.diff(edges).tolist(), axis)
    return [parts[index] for index in order.argsort()]


def shuffle_and_rotate(x, draws, n=3, degrees=24):
    axis, lengths, order, angles, piece_lengths, piece_order = draws.split(
        [1, n, n, n, n * n, n * n]
    )
    turn = (lambda t: t) if axis < 0.5 else (lambda t: t.mT)
    strips = []
    for index, strip in enumerate(shuffled(turn(x), 1, lengths, order)):
        rotated = rotate(strip, math.radians((2 * float(angles[index]) - 1) * degrees))
        own = slice(index * n, (index + 1) * n)
        strips.append(torch.cat(shuffled(rotated, 2, piece_lengths[own], piece_order[own]), 2))
    return turn(torch.cat(strips, 1))


def operators(x, draws):
    """OPS's, one after another."""
    for number, size, top, left in draws.double().tolist():
        choices = [torch.clone, lambda z: z.flip(1), lambda z: z.flip(2)]
        choices += [partial(torch.roll, shifts=int(top * x.shape[1]), dims=1)]
        choices += [partial(torch.roll, shifts=int(left * x.shape[2]), dims=2)]
        for degrees in (5, -5, 15, -15, 45, -45, 90, -90, 180):
            choices += [partial(rotate, radians=math.radians(degrees), mode="nearest")]
        choices += [partial(torch.div, other=divisor) for divisor in range(2, 9)]
        placing = torch.tensor([0, size, top, left], dtype=torch.float64)
        for tenths in range(11, 30, 2):
            choices += [partial(resize_and_pad, draws=placing, ratio=Fraction(tenths, 10))]
        assert len(choices) == 31
        x = choices[int(number)](x)
    return x


def attack(method, model, pixels, label, levels, steps, draws_at, start=None, goal=None, patch=8):
    """`draws_at(step)` gives each view's draws, one for each sample."""
    model = copy.deepcopy(model).double()
    clean, eps = pixels.double() / 255, levels / 255
    a, mu = eps / steps, 0 if method in ("pgd", "ssa", "pna") else 1
    if method == "mef":
        a, mu = 2 * a, 0.5

    def gradient(view, at, edit=None, extra=lambda leaf: 0):
        leaf = at.clone().requires_grad_()
        logits = forward(model, view(leaf), edit)[0]
        if goal is None:
            loss = F.cross_entropy(logits, torch.tensor([label]))
        else:
            loss = -F.cross_entropy(logits, torch.tensor([goal]))
        return torch.autograd.grad(loss + extra(leaf), leaf)[0]

    def sample_gradient(step, index, all_draws):
        x, draws = clean + delta, all_draws[-1]
        match method:
            case "mef":
                g = gradient(torch.clone, x + 2 * eps * draws + 0.15 * eps * h[index])
                h[index] = g / g.abs().mean() - 0.9 * h[index]
                return g
            case "ops" if index == 0:
                return gradient(torch.clone, x)
            case "ops":
                return gradient(lambda z: operators(z + eps * all_draws[0], draws), x)
            case "mim" | "pgd":
                return gradient(torch.clone, x)
            case "tim":
                return blur(gradient(torch.clone, x))
            case "dim":
                return gradient(lambda z: resize_and_pad(z, draws), x)
            case "bsr":
                return gradient(lambda z: shuffle_and_rotate(z, draws), x)
            case "sini":
                return gradient(lambda z: z / 2**index, x + a * mu * m)
            case "ssa":
                return gradient(torch.clone, spectrum_view(x, draws, 1))
            case "gns-hfa":
                return gradient(torch.clone, spectrum_view(x, draws, 0.5), gns_edit)
            case "tgr":
                return gradient(torch.clone, x, tgr_edit)
            case "tgr+dim+tim":
                return blur(gradient(lambda z: resize_and_pad(z, draws), x, tgr_edit))
            case "pna":
                count = round(130 / 196 * draws.numel())
                mask = patch_mask(draws[0] <= draws.flatten().sort()[0][count - 1], patch, x.shape)
                return gradient(
                    lambda d: clean + mask * d, delta, pna_edit, lambda d: 0.1 * d.norm()
                )
            case "att":
                q = 0.4 * att_importance(model, clean, patch) + 0.4
                mask = patch_mask(draws[0] < 0.99 - (0.99 - q) * (step + 1) / steps, patch, x.shape)
                return gradient(lambda d: clean + mask * d, delta, att_edit(len(model.blocks)))
        raise AssertionError(method)

    delta, m = torch.zeros_like(clean), torch.zeros_like(clean)
    h = defaultdict(int)
    if start is not None:
        delta = (clean + eps * start).clamp(0, 1) - clean
    for step in range(steps):
        g = torch.stack([sample_gradient(step, *each) for each in enumerate(draws_at(step))]).mean(
            0
        )
        m = mu * m + g / g.abs().mean()
        delta = (delta + a * m.sign()).clamp(-eps, eps)
        delta = (clean + delta).clamp(0, 1) - clean
    return (pixels + (delta * 255).round()).byte()
