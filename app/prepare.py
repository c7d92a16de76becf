"""Build the TFRecords for a data set, and count them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import tyro

from app.console import command, parse, print_results
from app.recipes import preset_for
from app.runs import Plan
from pipelines.settings import DataSettings
from pipelines.views.protocols import ProtocolName
from scaleproof.tensorflow_setup import load_tensorflow


@dataclass(frozen=True)
class Flags:
    """Build the TFRecords for a data set. The other commands do this when they need to."""

    data: DataSettings = field(default_factory=DataSettings)
    protocols: Annotated[tuple[ProtocolName, ...], tyro.conf.arg(name="protocol")] = ()
    """Sets of scaled test images to build. The default is `train`'s."""
    recipe: Annotated[str | None, tyro.conf.arg(metavar="NAME")] = None
    """The recipe that will train on them, which decides their size. The default is `train`'s."""
    backbone: str | None = None
    """The backbone that the recipe will start from, which changes that size."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof prepare")
    recipe = preset_for(flags.data.data, flags.recipe, flags.backbone)
    recipe.check_image_size(flags.data.image_size)
    load_tensorflow()
    from app.reader_stage import undrawn_splits
    from app.workflow import prepare_data
    from pipelines.records.tfds_folder import write_splits
    from pipelines.sources import open_source

    source = open_source(flags.data)
    undrawn = undrawn_splits(Plan(flags.data, recipe), source)
    data = prepare_data(recipe, replace(flags.data, undrawn=undrawn), source)
    folders = [*write_splits(data, flags.protocols).values()]
    paths: dict[str, Path | None] = {}
    if folders:  # Whole photos are read from their files.
        _ = data.border_finding
        train, last = folders[0], folders[-1]
        paths = {"Records": last, "Enlarged training records": None if train == last else train}
    title = "Images in {}, at {}x{}x{}".format(data.source.shown_name, *data.shape)
    print_results([], {title: data.counts()}, paths)


if __name__ == "__main__":
    main()
