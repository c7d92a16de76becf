"""How a setting is refused."""

from pipelines.errors import UserError


def require(holds: bool, setting: str, value: object, rule: str) -> None:
    """Raise a `UserError` that names the flag, its rule and the value that broke it."""
    if not holds:
        raise UserError(f"{flag(setting)} must be {rule}, not {spaced(value) or 'empty'}.")


def flag(setting: str) -> str:
    return f"--{setting.replace('_', '-')}"


def spaced(value: object) -> str:
    """A value as it is typed on the command line."""
    return " ".join(map(str, value)) if isinstance(value, tuple) else str(value)
