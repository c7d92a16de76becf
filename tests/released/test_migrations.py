import json
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from app.runs import Manifest
from app.runs.migrations import migrate
from app.train import parse_flags
from app.tuning.trials import SearchRecord

ARCHIVES = sorted(Path(__file__).parent.glob("v*.zip"))


def stored(archive, name):
    return json.loads(zipfile.Path(archive, name).read_text())


@pytest.mark.parametrize("archive", ARCHIVES)
@pytest.mark.parametrize(
    ("kind", "name"),
    [(Manifest, "runs/finished/recipe.json"), (SearchRecord, "runs/search/search.json")],
)
def test_no_default_decides_how_a_stored_file_is_read(archive, kind, name):
    """It fails when a setting is added without a migration."""
    settings = stored(archive, name)
    read = kind.from_json(json.dumps(settings))
    migrate(settings)
    assert json.loads(read.to_json()) == settings


def test_a_run_from_before_the_scouts_pretraining_has_none():
    settings = stored(ARCHIVES[0], "runs/finished/recipe.json")
    del settings["recipe"]["network"]["scout_images"]
    assert Manifest.from_json(json.dumps(settings)).recipe.network.scout_images is None


def test_a_run_from_before_the_class_map_has_none_and_its_command_resumes_it():
    settings, plan = (
        stored(ARCHIVES[0], "runs/finished/recipe.json"),
        parse_flags(["--data", "."]).plan,
    )
    today = replace(Manifest.from_json(json.dumps(settings)), **vars(plan))
    earlier = json.loads(today.to_json()) | {"format_version": 3}
    earlier["data"]["verbatim"] = earlier["data"].pop("reading_version") == 1
    assert earlier["recipe"]["network"]["trunk"].pop("class_map")
    read = Manifest.from_json(json.dumps(earlier))
    assert not read.recipe.network.trunk.class_map
    assert plan.conflicts(read) == []
    assert read.conflicts(today) == ["--class-map is False, but the run has True"]
