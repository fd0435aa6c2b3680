"""A stored run's report."""

import os
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from cogo_runtime.report.cells import Cell, Mean, Row, read_rows
from cogo_runtime.report.comparisons import Best, Comparison, Group, group_rows
from cogo_runtime.report.gallery import Strip, read_gallery
from cogo_runtime.report.notes import write_notes
from cogo_runtime.report.published import Published, published_figures
from cogo_runtime.report.quality import Quality, measure_quality
from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.store import RunStore

__all__ = ["Cell", "Mean", "Report", "load_report"]


@dataclass(frozen=True)
class Report:
    """docs/reports.md defines the fields. What is slow to work out waits until it is asked for."""

    cells: list[Cell]
    means: list[Mean]
    family_means: list[Mean]
    published: list[Published]
    complete: bool
    notes: list[str]
    run: Manifest
    rows: list[Row] = field(repr=False, compare=False)
    store: RunStore = field(repr=False, compare=False)

    @property
    def targeted(self) -> bool:
        return self.run.data.goals is not None

    @cached_property
    def groups(self) -> list[Group]:
        return group_rows(self.run, self.rows)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """Every pair of attacks with one surrogate and budget, on each target and mean."""
        columns = ((group, column) for group in self.groups for column in group.columns)
        return [pair for group, column in columns for pair in group.all_pairs(column)]

    @property
    def best(self) -> list[Best]:
        return [best for group in self.groups for best in group.best()]

    @cached_property
    def quality(self) -> list[Quality]:
        """PSNR and SSIM, for the sets whose images are still stored."""
        measured = (measure_quality(self.store, self.run, row.images) for row in self.rows)
        return list(filter(None, measured))

    @cached_property
    def gallery(self) -> list[Strip]:
        return read_gallery(self.store, self.run, self.rows)

    def detach(self) -> Self:
        """Reads now all that any format needs, so that the run's folder may be deleted."""
        _ = self.quality, self.gallery
        return self

    def to_dict(self) -> dict[str, Any]:
        tables = "cells", "means", "family_means", "comparisons", "best", "quality", "published"
        return {name: list(map(asdict, getattr(self, name))) for name in tables} | {
            "targeted": self.targeted,
            "complete": self.complete,
            "notes": self.notes,
            "run": self.run.model_dump(mode="json"),
        }

    def render(self, format: str = "table") -> str:
        """As `table`, `json`, `csv`, `markdown`, `latex` or `html`."""
        from cogo_runtime.report.formats import render  # it imports this module

        return render(self, format)

    def __str__(self) -> str:
        return self.render()


def load_report(run: str | os.PathLike[str]) -> Report:
    """The report of a stored run. Loads no model and reads no pixels."""
    store = RunStore(Path(run).absolute())
    manifest = store.read_manifest()
    rows = read_rows(store, manifest)
    cells = [cell for row in rows for cell in row.cells.values()]
    means = [mean for row in rows for mean in row.means]
    complete = 0 < len(cells) == sum(len(images.targets) for images in manifest.sets)
    return Report(
        cells=cells,
        means=[mean for mean in means if mean.family is None],
        family_means=[mean for mean in means if mean.family is not None],
        published=published_figures(manifest, cells),
        complete=complete,
        notes=write_notes(manifest, rows, complete),
        run=manifest,
        rows=rows,
        store=store,
    )
