"""The options that say where the images and labels are."""

from pathlib import Path
from typing import Annotated

from typer import Option

DATA_HELP = "A folder of images or of class folders, or a .npy, .npz or .parquet file."

Labels = Annotated[
    Path | None,
    Option(metavar="FILE", help="CSV, text, JSON or .npy. Default: labels.csv, or the data's own."),
]
LabelBase = Annotated[
    int | None, Option(metavar="0|1", help="The number that the labels give the first class.")
]
ClassNames = Annotated[
    Path | None, Option(metavar="FILE", help="The surrogate's classes in order, one to a line.")
]
NoLabels = Annotated[
    bool, Option("--no-labels", help="Ignore all labels, and count changed answers.")
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out corrupt images, and report how many.")
]
