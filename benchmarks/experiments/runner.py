"""Runs scaleproof's commands side by side, leaving out those that are done."""

import os
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, replace
from pathlib import Path

from app.runs import Run, is_run
from app.train import parse_flags
from scaleproof.errors import UserError

# Small batches gain little from a second thread, and the order of sums depends on their number.
ONE_THREAD = dict.fromkeys(
    ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1"
)


@dataclass(frozen=True)
class Step:
    name: str
    words: Sequence[str | Path]
    """What follows `scaleproof`. It must be safe to repeat."""
    result: Path
    """The file that it writes last."""
    needs: tuple[str, ...] = ()


def run_steps(steps: Sequence[Step], logs: Path, jobs: int) -> set[str]:
    """Run what is left, if there are jobs, and return the names of the steps that are done.

    After a failure, the steps that do not depend on it still run.
    """
    logs.mkdir(parents=True, exist_ok=True)
    by_name = {step.name: step for step in steps}
    done: set[str] = set()
    for step in steps:
        if _is_done(step, by_name, done):
            done.add(step.name)
    waiting = [step for step in steps if jobs and step.name not in done]
    _say(f"{len(done)} of {len(steps)} steps are done. Logs: {logs}")

    running: dict[str, subprocess.Popen[bytes]] = {}
    failed = []
    try:
        while (ready := [step for step in waiting if done.issuperset(step.needs)]) or running:
            for step in ready[: jobs - len(running)]:
                waiting.remove(step)
                running[step.name] = _start(step, logs / f"{step.name}.log")
            time.sleep(0.2)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                succeeded = running.pop(name).returncode == 0
                done.add(name) if succeeded else failed.append(str(logs / f"{name}.log"))
                _say(f"{'Finished' if succeeded else 'Failed'}: {name} ({len(done)}/{len(steps)})")
    finally:
        for process in running.values():
            process.terminate()
    if failed:
        raise UserError(f"Some steps failed. The cause is at the end of {', '.join(failed)}.")
    return done


def _is_done(step: Step, by_name: Mapping[str, Step], done: Set[str]) -> bool:
    if step.words[0] == "train":
        return is_run(step.result.parent) and _checked_run(step, done).is_finished()
    if not (done.issuperset(step.needs) and step.result.is_file()):
        return False
    written = step.result.stat().st_mtime
    return all(by_name[name].result.stat().st_mtime <= written for name in step.needs)


def _checked_run(step: Step, done: Set[str]) -> Run:
    """A run from before a recipe changed must not pass for today's."""
    run = Run(step.result.parent)
    causes = [f"it started from an earlier {name}" for name in step.needs if name not in done]
    if not causes:
        # With --resume, the run's own settings would become the defaults.
        flags = [str(word) for word in step.words[1:] if word != "--resume"]
        causes = replace(parse_flags(flags).plan, typed=None).conflicts(run.manifest())
    if causes:
        raise UserError(f"{run.folder} is outdated: {'; '.join(causes)}. Delete it to train again.")
    return run


def _start(step: Step, log: Path) -> subprocess.Popen[bytes]:
    words = list(map(str, step.words))
    _say(f"Starting {step.name}: scaleproof {shlex.join(words)}")
    with log.open("ab") as output:
        return subprocess.Popen(
            [sys.executable, "-m", "app", *words],
            stdout=output,
            stderr=subprocess.STDOUT,
            env=os.environ | ONE_THREAD,
        )


def _say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
