"""How a setting is refused."""

from pipelines.errors import UserError


def require(holds: bool, setting: str, value: object, rule: str) -> None:
    """Raise a `UserError` that names the flag, its rule and the value that broke it."""
    if not holds:
        shown = " ".join(map(str, value)) or "empty" if isinstance(value, tuple) else value
        raise UserError(f"--{setting.replace('_', '-')} must be {rule}, not {shown}.")
