"""Simulates how often the gate passes, or fails, a model that lies exactly at the threshold."""

from functools import cache, partial
from itertools import product

import numpy as np

from cogo_runtime.audit.bounds import at_least, at_most, drop_bounds, share_bounds

CONFIDENCE, TRIALS = 0.95, 20_000
SIZES = (40, 160, 1000)


bounds_of = cache(partial(drop_bounds, confidence=CONFIDENCE))


def main() -> None:
    generator = np.random.default_rng(0)
    print("| criterion | images | passes, at most | fails, at most |\n|---|---:|---:|---:|")
    for images in SIZES:
        floors = [
            [
                at_least(share_bounds(count, images, CONFIDENCE), floor)
                for count in generator.binomial(images, floor, TRIALS).tolist()
            ]
            for floor in (0.1, 0.3, 0.5, 0.7, 0.9)
        ]
        drops = [
            [
                at_most(bounds_of(lost, gained, images), drop)
                for lost, gained, _ in generator.multinomial(
                    images, [drop + gain, gain, 1 - drop - 2 * gain], TRIALS
                ).tolist()
            ]
            for drop, gain in product((0.01, 0.02, 0.05, 0.1), (0, 0.01, 0.05, 0.2))
        ]
        for name, cases in (("floor", floors), ("drop", drops)):
            passes, fails = (max(c.count(v) for c in cases) / TRIALS for v in ("pass", "fail"))
            print(f"| {name} | {images} | {passes:.1%} | {fails:.1%} |", flush=True)


if __name__ == "__main__":
    main()
