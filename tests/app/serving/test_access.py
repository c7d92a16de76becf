"""Which `Host` and `Origin` headers the application answers. No socket is opened."""

import asyncio

import httpx
import pytest

from app.serving.repository import Repository
from app.serving.routes import create_app
from app.serving.settings import ServerSettings

CONTAINER = {"host": "0.0.0.0", "allow_no_key": True}
NAMED = CONTAINER | {"allowed_hosts": ("Models", "*.example.com")}
ANY = CONTAINER | {"allowed_hosts": ("*",)}
KEYED = {"host": "0.0.0.0", "api_key": "secret"}


@pytest.fixture
def get(tmp_path, monkeypatch):
    monkeypatch.delenv("SCALEPROOF_API_KEY", raising=False)

    async def get(flags, headers):
        app = create_app(Repository(tmp_path, 1), ServerSettings(**flags))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            return await client.get("http://localhost/models", headers=headers)

    return lambda flags, **headers: asyncio.run(get(flags, headers | {"x-api-key": "secret"}))


@pytest.mark.parametrize(
    ("flags", "answered", "refused"),
    [
        (
            {},
            ["127.0.0.1:8501", "LocalHost:9000", "localhost.", "[::1]:8501", "app.localhost", ""],
            ["other.test", "localhost.other.test", "127.0.0.1.other.test", "192.0.2.1", "[::1"],
        ),
        ({"host": "::1"}, ["[::1]:8501", "[::1]", "localhost"], ["[2001:db8::1]", "other.test"]),
        (CONTAINER, ["192.0.2.1:8501", "[2001:db8::1]:80", "localhost:80"], ["models:8501"]),
        (CONTAINER | {"host": "box"}, ["box:8501"], ["models"]),
        (NAMED, ["models:8501", "a.example.com", "192.0.2.1"], ["models.test", "badexample.com"]),
        (ANY, ["other.test"], []),
        (KEYED, ["other.test"], []),
        (KEYED | {"allowed_hosts": ("models",)}, ["models"], ["other.test"]),
    ],
)
def test_hosts(get, flags, answered, refused):
    for host in answered:
        assert get(flags, host=host).json() == {"models": []}, host
    for host in refused:
        answer = get(flags, host=host)
        assert answer.status_code == 403, host
        assert "--allowed-hosts" in answer.json()["error"]


@pytest.mark.parametrize(
    ("flags", "host", "origin", "status"),
    [
        ({}, "localhost:8501", "http://localhost:8501", 200),
        ({}, "[::1]:8501", "http://[::1]:8501", 200),
        ({}, "localhost:8501", "http://localhost:3000", 403),
        ({}, "localhost:8501", "https://other.test", 403),
        ({}, "localhost:8501", "null", 403),
        ({}, "other.test:8501", "http://other.test:8501", 403),
        (CONTAINER, "192.0.2.1:8501", "http://192.0.2.1:8501", 200),
        (CONTAINER, "192.0.2.1:8501", "http://192.0.2.2:8501", 403),
        (NAMED, "127.0.0.1:8501", "https://a.example.com", 200),  # The proxy rewrote `Host`.
        (NAMED, "models:8501", "https://other.test", 403),
        (ANY, "models", "https://models", 200),
        (ANY, "models", "https://other.test", 403),
    ],
)
def test_origins(get, flags, host, origin, status):
    assert get(flags, host=host, origin=origin).status_code == status
