"""Opening the data that a run is to be scored or analysed on."""

import logging
from dataclasses import replace
from typing import Any

from app.evaluation.scoring.classes import are_numbers
from app.evaluation.settings import EvaluationSettings
from app.runs import Manifest
from app.runs.earlier import by_current_rules, keeps_earlier_rules
from pipelines.settings import DataSettings, ReadingSettings
from pipelines.sources import Source, open_source
from pipelines.sources.boxes.source import NoObjectsError
from scaleproof.errors import UserError
from scaleproof.inference.exports import LOCAL_DATA
from scaleproof.wording import some

_UNSET: dict[str, Any] = {"data": None, "class_names": None, "skip_unreadable": False}
_log = logging.getLogger(__name__)


def open_data(settings: EvaluationSettings, run: Manifest | None) -> tuple[Source, DataSettings]:
    """The data that was asked for or else the run's, to be split as the run's was."""
    data = run.data if run else DataSettings()
    if settings.data is None and data.data == LOCAL_DATA:
        raise UserError(
            "An export does not record where its images lie. Give them with --data; those that it "
            "trained or validated on are still left out."
        )
    given = {
        name: value
        for name, default in (vars(ReadingSettings()) | _UNSET).items()
        if (value := getattr(settings, name)) != default
    }
    is_other = settings.data not in (None, data.data)
    if run and is_other and keeps_earlier_rules(run, settings.data, settings.image_root):
        is_other = False
    data = replace(data, close_ups=False)  # it bears on training alone
    data = replace(by_current_rules(data), **_UNSET | given) if is_other else replace(data, **given)
    usual = vars(ReadingSettings(label_case=data.label_case, classes=data.classes)) | given
    plain = replace(data, **usual)
    try:
        source = open_source(data)
    except NoObjectsError:
        raise
    except UserError as error:
        if run and settings.data is None:
            error.add_note("That is the run's own data. If it has moved, give it with --data.")
        if not is_other or plain == data:
            raise
        source = open_source(data := plain)  # other data need not be laid out as the run's was
    unnamed = are_numbers(source.class_names)
    names = run.class_names if run else ()
    if unnamed and len(names) == len(source.class_names) and not are_numbers(names):
        _log.info("Taking the numbered labels to mean %s.", some(names, 10))
        data = replace(data, class_names=names)
        source = open_source(data)
    return source, data
