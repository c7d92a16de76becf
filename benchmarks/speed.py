"""Times the product against stock Keras, PyTorch, ONNX Runtime and OpenVINO.

python -m benchmarks.speed [PATTERN...] [--photos FOLDER [--earlier CHECKOUT]]

Each contender has a process of its own, so that thread pools and allocators do not mix. They take
turns, so that a slow spell of the machine falls on all of them.
"""

import argparse
import dataclasses
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from app.console import print_table
from benchmarks.cases import CASES, Case, Contender, Weights
from benchmarks.commands import Commands
from scaleproof.tensorflow_setup import load_tensorflow

TOLERANCE = {"float32": 1e-4, "bfloat16": 5e-2}
"""Relative, on each probability."""
SECONDS_A_TURN = 0.3
LONG_STEP = 15.0
"""Eager PyTorch compiles nothing, so a first step this slow can stand for all of them."""

_contender: Contender


def ask_keras(function: str, *arguments: Any) -> Any:
    load_tensorflow()
    from benchmarks import keras_contenders

    return getattr(keras_contenders, function)(*arguments)


def input_share(batch_size: int, rounds: int) -> dict[str, float]:
    load_tensorflow()
    from benchmarks.input_share import measure

    return measure(batch_size, rounds)


def set_up(name: str, case: Case, weights: Weights, transforms: Any) -> np.ndarray:
    """Build this process's contender, and return its outputs."""
    global _contender
    if name in ("product", "stock"):
        _contender = ask_keras(name, case, weights)
    elif name in ("onnx", "openvino"):
        from benchmarks import onnx_peers

        _contender = getattr(onnx_peers, name)(case, weights)
    else:
        from benchmarks import torch_networks

        _contender = torch_networks.contender(
            case, weights, transforms, compiled=name == "compiled"
        )
    return _contender.probabilities


def set_up_export(version: Path, photos: np.ndarray, batch_size: int, as_stored: bool) -> None:
    """A trained model, as `predict` runs it. `as_stored` keeps an earlier release's constants."""
    from scaleproof.inference.predictor import open_version

    if as_stored:
        load_tensorflow()
        from scaleproof.inference import frozen_weights

        frozen_weights._LARGE_GRAPH_BYTES = sys.maxsize
    global _contender
    model, batches = open_version(version), np.split(photos, len(photos) // batch_size)
    first = model.probabilities(batches[0])
    _contender = Contender(first, lambda: [*map(model.forward, batches)], len(batches))


def take_turn() -> list[float]:
    seconds: list[float] = []
    while sum(seconds) * _contender.steps < SECONDS_A_TURN:
        started = time.perf_counter()
        _contender.run()
        seconds.append((time.perf_counter() - started) / _contender.steps)
    time.sleep(0.05)  # lets spinning worker threads go idle before the next contender starts
    return seconds


def peak_gigabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def set_environment(variables: dict[str, str]) -> None:
    os.environ.update(variables)


def process(stack: ExitStack, environment: dict[str, str]) -> Callable[..., Any]:
    """A function that runs its arguments in one new process."""
    pool = ProcessPoolExecutor(1, get_context("spawn"), set_environment, (environment,))
    stack.enter_context(pool)
    return lambda *call: pool.submit(*call).result()


def race(case: Case, rounds: int, commands: Commands | None = None) -> dict[str, Any]:
    """For `robust`, the exports that `commands` has trained join in, on real photos."""
    theirs = dataclasses.replace(case, batch_size=case.rivals_batch_size or case.batch_size)
    cases = {"product": case} | dict.fromkeys(case.rivals, theirs)
    with ExitStack() as stack:
        referee = process(stack, case.environment)
        weights, transforms, operations, forms = referee(ask_keras, "describe", case)
        calls = {name: process(stack, case.environment) for name in cases}
        with ThreadPoolExecutor(2) as pool:  # setting up is not timed
            built = pool.map(lambda n: calls[n](set_up, n, cases[n], weights, transforms), cases)
            outputs = dict(zip(cases, built, strict=True))
        ours = outputs["product"][: theirs.batch_size]
        # Rounding moves a second look's window a little.
        tolerance = TOLERANCE[case.precision] * (5 if case.network == "robust" else 1)
        for name in case.rivals:
            np.testing.assert_allclose(outputs[name], ours, rtol=tolerance, err_msg=name)
        for name, version in commands.exports().items() if commands and case.photo else ():
            cases[own := f"{name}_export"], calls[own] = case, process(stack, case.environment)
            photos = commands.test_photos(case.photo)
            calls[own](set_up_export, version, photos, case.batch_size, name == "earlier")
        warm_up = {name: call(take_turn) for name, call in calls.items()}
        is_slow = {name: name == "eager" and warm_up[name][0] > LONG_STEP for name in calls}
        seconds = {name: warm_up[name] if is_slow[name] else [] for name in calls}
        for _ in range(rounds):
            for name, call in calls.items():
                seconds[name] += [] if is_slow[name] else call(take_turn)
        memory = calls["product"](peak_gigabytes)
        rate = referee(ask_keras, "matrix_product_rate", case.precision)
    speed = {name: cases[name].batch_size / statistics.median(seconds[name]) for name in cases}
    best_rival = max(speed[name] for name in case.rivals if name != "stock")
    return {
        "case": case.name,
        **{name: round(value, 2) for name, value in speed.items()},
        "vs_best_rival": round(speed.get("default_export", speed["product"]) / best_rival, 2),
        "vs_stock": round(speed["product"] / speed.get("stock", np.nan), 1),
        "matmul_gflops": round(rate / 1e9),
        "matmul_share": round(speed["product"] * operations / rate, 2),
        "peak_gb": round(memory, 2),
        "forms": ", ".join(forms),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns", nargs="*", help="time only the cases with one in their name, or `records`"
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--photos", type=Path, help="class folders, to train the default on")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release")
    parser.add_argument("--work", type=Path, default=Path("runs/speed"), help="for --photos")
    flags = parser.parse_args()

    def is_wanted(name: str) -> bool:
        return any(pattern in name for pattern in flags.patterns or [""])

    rows, commands = [], None
    if flags.photos:
        flags.work.mkdir(parents=True, exist_ok=True)
        commands = Commands(
            *(x and x.absolute() for x in (flags.photos, flags.work, flags.earlier))
        )
        timed = pd.DataFrame(commands.rows()).round(4).astype(object).fillna("-")
        print_table(timed, f"From start to end, on {os.cpu_count()} cores")
    with ExitStack() as stack:
        call = process(stack, {})
        device, has_bfloat16 = call(ask_keras, "hardware")
        for case in CASES:
            if is_wanted(case.name) and (has_bfloat16 or case.precision == "float32"):
                rows.append(race(case, flags.rounds, commands))
                print(rows[-1], file=sys.stderr, flush=True)
        sizes = (128, 8) if is_wanted("records") else ()
        shares = [call(input_share, batch_size, flags.rounds) for batch_size in sizes]
    if rows:
        title = f"Median images a second on {device}, {os.cpu_count()} cores"
        print_table(pd.DataFrame(rows).drop(columns="forms").astype(object).fillna("-"), title)
    if shares:
        print_table(pd.DataFrame(shares).astype(object), "SFCNN trained from records")


if __name__ == "__main__":
    main()
