"""Flags that only some kinds of source can follow."""

from pipelines.settings import NONE, DataSettings
from scaleproof.errors import UserError

TABLE_FLAGS = ("path_column", "label_column", "group_column")
FOLD_FLAGS = ("split_column", "test_fold", "validation_fold")
FILE_FLAGS = (*TABLE_FLAGS, *FOLD_FLAGS, "image_root", "group_pattern")
"""All those that need a table or file names."""

BY_FOLDER = "To take the classes from the folders' names, give --label-column none."


def refuse_flags(settings: DataSettings, *names: str) -> None:
    """Ignoring a flag would let the user believe that its groups or splits were applied."""
    for name in names:
        if getattr(settings, name) not in (None, NONE):
            lacks = "no file names" if name == "group_pattern" else "no table"
            raise UserError(
                f"--{name.replace('_', '-')} does nothing for {settings.data or 'the sample'}, "
                f"which has {lacks}. Leave it out, or give --data a CSV of paths and labels."
            )
