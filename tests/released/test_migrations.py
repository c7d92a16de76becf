import json
import zipfile
from pathlib import Path

import pytest

from app import train, tune
from app.runs import Manifest
from app.runs.migrations import migrate
from app.tuning.trials import SearchRecord
from tests.released.make_fixtures import SEARCH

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
    settings = stored(ARCHIVES[2], "runs/finished/recipe.json")
    settings["recipe"]["network"]["trunk"]["backbone"] = "hf://a/b"
    run = Manifest.from_json(json.dumps(settings))
    assert not run.recipe.network.trunk.class_map

    def conflicts(flags):
        words = f"--data . --backbone hf://a/b --image-size 32 {flags}".split()
        return train.parse_flags(words).plan.conflicts(run)

    assert conflicts("") == conflicts("--no-class-map") == []
    assert conflicts("--class-map") == ["--class-map is True, but the run has False"]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [({}, True), ({"fine_tune": 0.25}, False), ({"store_features": False}, False)],
)
def test_a_stored_run_trains_on_second_looks_only_if_it_stores_features(changes, expected):
    settings = stored(ARCHIVES[3], "runs/finished/recipe.json")
    settings["recipe"]["network"]["trunk"] |= changes
    assert Manifest.from_json(json.dumps(settings)).recipe.network.train_on_second_looks == expected


@pytest.mark.parametrize("archive", ARCHIVES)
def test_a_stored_search_matches_the_command_that_began_it_and_no_other(archive):
    search = SearchRecord.from_json(json.dumps(stored(archive, "runs/search/search.json")))
    assert tune.parse_flags(SEARCH.split()).plan.conflicts(search) == []
    other = tune.parse_flags([*SEARCH.split(), "--try-flip", "no"]).plan
    assert other.conflicts(search, "search") == ["--try-flip is no, but the search has unset"]
