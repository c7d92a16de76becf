"""The learning rate of every step, and the momentum of every epoch."""

import numpy as np

from app.recipes import Schedule


def learning_rates(schedule: Schedule, epoch: int, steps_per_epoch: int) -> np.ndarray:
    """The rate for each step of an epoch, counted from 0. It needs no state, so resumes agree."""
    total = schedule.epochs * steps_per_epoch
    steps = epoch * steps_per_epoch + np.arange(steps_per_epoch)
    warmup = round(schedule.warmup * total)
    rise = np.minimum((steps + 1) / max(warmup, 1), 1)
    fall: np.ndarray
    if schedule.linear_decay:
        share, left = schedule.linear_decay
        fall = np.interp(steps, (0, share * total), (1, left))
    elif schedule.rate_drops is None:
        progress = np.maximum(steps - warmup, 0) / max(total - warmup, 1)
        fall = (1 + np.cos(np.pi * progress)) / 2
    else:
        drops = np.sort([round(share * total) for share in schedule.rate_drops])
        fall = 0.1 ** np.searchsorted(drops, steps, side="right")
    return (schedule.learning_rate * rise * fall).astype(np.float32)


def momentum(schedule: Schedule, epoch: int) -> float:
    share, final = schedule.momentum_rise or (1, schedule.momentum)
    return float(np.interp(epoch, (0, share * schedule.epochs), (schedule.momentum, final)))
