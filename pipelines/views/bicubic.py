"""The bicubic kernel, for NumPy arrays and for tensors."""

from typing import Any


def keys_pieces(distance: Any, ops: Any) -> tuple[Any, Any]:
    """Keys (1981) with a = -0.5: its centre and its negative lobes, each zero under the other.

    `ops` is `numpy` or `keras.ops`.
    """
    t = ops.minimum(ops.abs(distance), 2)
    near, far = ops.minimum(t, 1), ops.maximum(t, 1)
    return (1.5 * near - 2.5) * near * near + 1, 0.5 * (1 - far) * ops.square(far - 2)


def keys_kernel(distance: Any, ops: Any) -> Any:
    """A compiler may reorder the pieces' sum and round it differently, so this selects one."""
    centre, lobes = keys_pieces(distance, ops)
    return ops.where(lobes < 0, lobes, centre)
