"""Which devices train, and in what precision."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import tensorflow as tf
from tensorflow.python.util import _pywrap_util_port

from app.recipes.settings import Hints, Precision

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Hardware:
    """The kind of device that this process trains on."""

    name: str
    is_gpu: bool
    fast_precisions: tuple[Precision, ...]
    """The 16-bit types that it computes natively, the better first."""


@dataclass(frozen=True)
class Execution:
    """How the training step runs."""

    precision: Precision
    xla: bool

    @property
    def policy(self) -> str:
        """Keras's name for it. Weights stay float32 under every policy."""
        return "float32" if self.precision == "float32" else f"mixed_{self.precision}"


def choose_execution(
    hardware: Hardware, hints: Hints, precision: Precision | Literal["auto"] = "auto"
) -> Execution:
    """The fastest way to run a network that keeps its accuracy, unless `precision` is given."""
    if precision == "auto":
        gains = hardware.is_gpu or hints.bfloat16_on_cpu
        precision = hardware.fast_precisions[0] if gains and hardware.fast_precisions else "float32"
    return Execution(precision, xla=hardware.is_gpu)


def find_hardware() -> Hardware:
    if gpus := tf.config.get_visible_devices("GPU"):
        details = [tf.config.experimental.get_device_details(gpu) for gpu in gpus]
        names = dict.fromkeys(each.get("device_name", "GPU") for each in details)
        generation = min(each.get("compute_capability", (0, 0)) for each in details)[0]
        return describe_gpu(" and ".join(names), generation)
    processor = Path("/proc/cpuinfo")
    facts = processor.read_text(encoding="utf-8") if processor.is_file() else ""
    return describe_cpu(facts, has_onednn=_pywrap_util_port.IsMklEnabled())


def describe_gpu(name: str, compute_capability: int) -> Hardware:
    """Tensor cores have float16 from compute capability 7, and bfloat16 from 8."""
    since: dict[Precision, int] = {"bfloat16": 8, "float16": 7}
    fast = tuple(precision for precision in since if compute_capability >= since[precision])
    return Hardware(name, is_gpu=True, fast_precisions=fast)


def describe_cpu(cpuinfo: str, *, has_onednn: bool) -> Hardware:
    """Without both oneDNN and the instructions, bfloat16 is many times slower than float32."""
    model = re.search(r"^model name\s*:\s*(.+)$", cpuinfo, re.MULTILINE)
    has_bfloat16 = has_onednn and re.search(r"\b(avx512_bf16|amx_bf16)\b", cpuinfo)
    name = f"CPU ({model[1].strip()})" if model else "CPU"
    return Hardware(name, is_gpu=False, fast_precisions=("bfloat16",) if has_bfloat16 else ())


def grow_gpu_memory() -> None:
    """Take GPU memory as it is needed, so that other processes can share the device."""
    try:
        for gpu in tf.config.get_visible_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)
    except (RuntimeError, ValueError):
        _log.debug("The caller has already set up the GPUs.")
