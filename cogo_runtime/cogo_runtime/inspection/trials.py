"""Runs the file on the sample, and never twice on one image fed one way."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cogo_engine.graph_runner import GraphRunner
from cogo_engine.session import Session
from cogo_runtime.inspection.candidate import Candidate, Feed
from cogo_runtime.inspection.evidence import Evidence
from cogo_runtime.inspection.sample import Sample
from cogo_runtime.run.memory import within_memory

# Quantised probabilities each round on their own, so their sum can pass 1.
_LARGEST_SUM = 1.5


class Trials:
    def __init__(
        self, session: Session, sample: Sample, batch_size: int, advance: Callable[[int], object]
    ) -> None:
        self.sample, self.images, self.passes = sample, len(sample.pixels), 0
        self._session, self._batch_size, self._advance = session, batch_size, advance
        self._outputs = list(dict.fromkeys(reading.output for reading in sample.labels))
        self._scores: dict[Feed, list[list[Tensor]]] = defaultdict(list)
        self._unbounded: set[str] = set()

    def evidence(self, candidate: Candidate, count: int) -> Evidence:
        """On the sample's first images."""
        self.run(candidate.feed, count)
        reading = candidate.reading
        place = self._outputs.index(reading.output)
        rows = torch.cat([batch[place] for batch in self._scores[candidate.feed]])
        scores = rows[:count, reading.class_offset :].double().numpy()
        # fp16 overflows on inputs of the wrong range. Such an image has no answer.
        has_answer = np.isfinite(scores.max(1, keepdims=True))
        labels = self.sample.labels[reading][:count]
        no_answer = np.arange(reading.classes) == (labels[:, None] + 1) % reading.classes
        scores = np.where(has_answer, scores, no_answer)
        return Evidence.of(scores, labels, reading.output not in self._unbounded)

    def run(self, feed: Feed, count: int) -> None:
        batches = self._scores[feed]
        while (done := sum(len(batch[0]) for batch in batches)) < count:
            work = partial(self._batch, feed, self.sample.pixels[done:count])
            batch, self._batch_size = within_memory(work, self._batch_size, str(self._session.path))
            batches.append(batch)
            self.passes += len(batch[0])
            self._advance(len(batch[0]))

    def _batch(self, feed: Feed, pixels: np.ndarray, size: int) -> list[Tensor]:
        images = torch.from_numpy(255 - pixels[:size] if feed.is_inverted else pixels[:size])
        runner = GraphRunner(self._session, feed.layout, self._outputs[0])
        inputs = runner.feed(feed.preprocessing(images, runner.device))
        outputs = self._session.run({runner.input.name: inputs}, self._outputs)
        return [
            self._as_floats(name, output.reshape(len(images), -1).cpu())
            for name, output in zip(self._outputs, outputs, strict=True)
        ]

    def _as_floats(self, name: str, output: Tensor) -> Tensor:
        """Also notes an output that cannot be probabilities."""
        scores = output.float()
        if output.is_floating_point():
            is_unbounded = ((scores < 0) | (scores > 1)).any()
        else:
            limits = torch.iinfo(output.dtype)
            scores = (scores - limits.min) / (limits.max - limits.min)
            is_unbounded = (scores.sum(1) > _LARGEST_SUM).any()
        if is_unbounded:
            self._unbounded.add(name)
        return scores
