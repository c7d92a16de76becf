"""KerasTuner's variables, which say where the chief listens and who this process is."""

from collections.abc import Mapping
from dataclasses import dataclass

from pipelines.errors import UserError

HOST, PORT, NAME = "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT", "KERASTUNER_TUNER_ID"


@dataclass(frozen=True)
class Address:
    """The default is a chief on a free port that only this machine can reach."""

    host: str = "127.0.0.1"
    port: int = 0
    name: str = "chief"

    @property
    def is_chief(self) -> bool:
        return "chief" in self.name  # KerasTuner's own rule

    def variables(self, worker: str) -> dict[str, str]:
        """The environment of a worker of this chief."""
        host = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(self.host, self.host)
        # gRPC would otherwise go through any web proxy that the environment names.
        return {HOST: host, PORT: str(self.port), NAME: worker, "no_grpc_proxy": host.strip("[]")}

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def read_address(environment: Mapping[str, str]) -> Address:
    given = {name: environment.get(name, "") for name in (HOST, PORT, NAME)}
    if not any(given.values()):
        return Address()
    if missing := [name for name, value in given.items() if not value]:
        raise UserError(f"Set {' and '.join(missing)} too, or none of KerasTuner's variables.")
    if not (given[PORT].isdecimal() and 0 < int(given[PORT]) < 2**16):
        raise UserError(f"{PORT} must be a port from 1 to 65535, not {given[PORT]!r}.")
    host = given[HOST].strip("[]")
    return Address(f"[{host}]" if ":" in host else host, int(given[PORT]), given[NAME])
