"""The server's settings, and the socket that they allow. Nothing here imports TensorFlow."""

import ipaddress
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from tyro.conf import FlagCreatePairsOff, Positional, arg

from app.recipes.rules import AT_LEAST_1, Checked, within
from scaleproof.errors import UserError

KEY_VARIABLE = "SCALEPROOF_API_KEY"
_HOST_NAME = re.compile(r"\*|(\*\.)?[\w-]+(\.[\w-]+)*|[\da-fA-F]*(:[\da-fA-F]*){2,7}", re.ASCII)


@dataclass(frozen=True)
class ServerSettings(Checked):
    """Serve every exported model in a folder, with TensorFlow Serving's REST API."""

    folder: Annotated[Positional[Path], arg(metavar="DIR")] = Path("saved_models")
    """Folder of exported models. New versions in it are picked up while the server runs."""
    host: str = "127.0.0.1"
    """Address to listen on. One that other machines can reach needs an API key."""
    port: Annotated[int, within(0, 65535)] = 8501
    """Port to listen on; 0 takes a free one."""
    api_key: str | None = None
    """Key that clients must send. Prefer SCALEPROOF_API_KEY: other users can read flags."""
    allow_no_key: FlagCreatePairsOff[bool] = False
    """Listen on any address without a key, as behind a proxy that checks its own."""
    allowed_hosts: Annotated[tuple[str, ...], arg(metavar="NAME [NAME ...]")] = ()
    """Names by which clients reach a server without a key, such as a container's or a proxy's.
    `*.example.com` covers a domain."""
    batching: bool = True
    """Run concurrent requests as one batch."""
    queue_size: Annotated[int, AT_LEAST_1] = 2048
    """Images that open requests may hold together. Past it, requests get 503."""
    keep_versions: Annotated[int, AT_LEAST_1] = 1
    """How many of each model's newest versions stay loaded. Older ones load when asked for."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.allowed_hosts:
            if not _HOST_NAME.fullmatch(name):
                raise UserError(
                    f"--allowed-hosts takes names such as models.example.com, not {name!r}. "
                    "Leave out the scheme and the port, and put spaces between names."
                )
        if self.key and not (self.key.isascii() and self.key.isprintable()):
            raise UserError("The API key travels in a header, so it must be printable ASCII.")

    @property
    def key(self) -> str | None:
        return (self.api_key or os.environ.get(KEY_VARIABLE, "")).strip() or None

    def check_exposure(self, address: str) -> None:
        """Refuse to be open to other machines by accident."""
        if not (ipaddress.ip_address(address).is_loopback or self.key or self.allow_no_key):
            raise UserError(
                f"Other machines can reach {self.host}, so it needs an API key. Set "
                f"{KEY_VARIABLE} or --api-key, or pass --allow-no-key to go without."
            )

    def listen(self) -> socket.socket:
        """Take the port now, so that a busy one is reported before the models load."""
        try:
            found = socket.getaddrinfo(self.host, self.port, type=socket.SOCK_STREAM)
            family, _, _, _, address = min(found, key=lambda entry: entry[0])  # IPv4 first
            self.check_exposure(str(address[0]))
            return socket.create_server(address, family=family, backlog=2048)
        except (OSError, UnicodeError) as error:
            raise UserError(
                f"Cannot listen on {self.host} port {self.port}: {error}. "
                "Choose another --host or --port."
            ) from error
