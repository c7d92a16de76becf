"""Which versions are in memory."""

import asyncio
import shutil
import weakref

import pytest

from app.serving import loaded, repository
from app.serving.limits import RequestError
from app.serving.repository import Repository


@pytest.fixture
def alive(monkeypatch):
    """The numbers of the versions whose runtime's session still exists."""
    sessions, open_version = weakref.WeakKeyDictionary(), loaded.open_version

    def watched(folder):
        predictor = open_version(folder)
        sessions[predictor.session] = int(folder.name)
        return predictor

    monkeypatch.setattr(loaded, "open_version", watched)
    monkeypatch.setattr(repository, "_collect_garbage", lambda: None)  # slow in this process
    return lambda: sorted(sessions.values())


@pytest.fixture
def export(colours, tmp_path):
    return lambda number: shutil.copytree(colours.export_path(), tmp_path / "m" / str(number))


@pytest.mark.parametrize("keep", [1, 2])
def test_only_the_newest_versions_stay_in_memory(export, alive, tmp_path, keep):
    models = Repository(tmp_path, keep)
    for number in (1, 2, 3):
        newest = export(number)
        models.refresh()
        assert alive() == [*range(1, number + 1)][-keep:]
    shutil.rmtree(newest)
    models.refresh()
    assert alive() == [1, 2][-keep:]


def test_older_versions_load_when_asked_for_and_go_when_idle(export, alive, tmp_path, monkeypatch):
    async def ask(*numbers):
        found = await asyncio.gather(*(models.load("m", number) for number in numbers))
        assert [each.number for each in found] == [number or 5 for number in numbers]
        return len(set(found))

    for number in (1, 2, 3, 5):
        export(number)
    (export(4) / "assets.extra/model.json").write_text("damaged")
    (models := Repository(tmp_path, keep=1)).refresh()
    assert alive() == [5]
    assert asyncio.run(ask(1, 1, 1)) == 1
    for number in (2, 1, 3, None):
        asyncio.run(ask(number))
    models.refresh()
    assert alive() == [1, 3, 5]

    with pytest.raises(RequestError, match=r"Specific\(m, 4\)"):
        asyncio.run(ask(4))
    assert "damaged" in models.models["m"][4].error

    monkeypatch.setattr(repository, "IDLE_SECONDS", -1)
    models.refresh()
    assert alive() == [5]


def test_a_version_that_is_asked_for_by_number_outlasts_the_next_export(export, alive, tmp_path):
    export(1)
    (models := Repository(tmp_path, keep=1)).refresh()
    before = asyncio.run(models.load("m", 1))
    export(2)
    models.refresh()
    assert models.find("m", 1).loaded is before
