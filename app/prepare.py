"""Build the TFRecords for a data set, and count them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated

import tyro

from app.console import command, load_tensorflow, parse, print_paths, print_table
from app.recipes import DEFAULT_RECIPE, preset
from pipelines.protocols import ProtocolName
from pipelines.settings import DataSettings


@dataclass(frozen=True)
class Flags:
    """Build the TFRecords for a data set. The other commands do this when they need to."""

    data: DataSettings = field(default_factory=DataSettings)
    protocols: Annotated[tuple[ProtocolName, ...], tyro.conf.arg(name="protocol")] = ()
    """Sets of scaled test images to build. The default is `train`'s."""
    recipe: Annotated[str, tyro.conf.arg(metavar="NAME")] = DEFAULT_RECIPE
    """The recipe that will train on the records, which decides their default size."""
    backbone: str | None = None
    """The backbone that the recipe will start from, which changes that size."""


@command
def main(argv: Sequence[str] | None = None) -> None:
    flags = parse(Flags, argv, prog="scaleproof prepare")
    recipe = preset(flags.recipe, flags.backbone)
    recipe.check_image_size(flags.data.image_size)
    load_tensorflow()
    from app.workflow import prepare_data

    data = prepare_data(recipe, flags.data)
    data.build(flags.protocols)
    enlarged = data.train.folder if data.train.folder != data.folder else None
    print_table(data.counts(), "Images of {}, at {}x{}x{}".format(data.source.name, *data.shape))
    print_paths({"Records": data.folder, "Enlarged training records": enlarged})


if __name__ == "__main__":
    main()
