"""Kumar and Sharma's tables, with ours beside them."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from app.reporting.tables import with_interval
from benchmarks.experiments.figures import (
    NOT_RUN,
    accuracy,
    by_run,
    gain,
    has_run,
    percentage,
    read,
)
from benchmarks.reproduction import published
from benchmarks.reproduction.steps import SEEDS

TITLES = {"cifar10": "CIFAR-10", "fashion": "Fashion-MNIST"}
NETWORKS = {"lenet5": "LeNet5", "sfcnn": "SFCNN"}
_METRICS = ("accuracy", "precision", "sensitivity", "specificity")


def tables(results: Path) -> dict[str, pd.DataFrame]:
    return {
        "sfcnn-overview": pd.DataFrame(_overview(results)),
        "sfcnn-against-lenet5": pd.DataFrame(_against_lenet5(results)),
        "sfcnn-gradients": pd.DataFrame(_gradients(results)),
        "sfcnn-stacks": pd.DataFrame(_stacks(results)),
        "sfcnn-readings": _readings(results),
    }


def _readings(results: Path) -> pd.DataFrame:
    rows = read(results, "sfcnn-readings").sort_values("val_accuracy", ascending=False)
    columns = {
        "Backward pass": rows["gradient"].map("`{}`".format),
        "ReLU": rows["relu"].map({True: "yes", False: "no"}),
        "Softmaxes": rows["softmaxes"],
        "Black": rows["black"],
        "Biases": rows["biases"],
        "Warm-up": rows["warmup"],
        "Accuracy": rows["val_accuracy"].map(percentage),
    }
    return pd.DataFrame(columns)


def variants(data: str, network: str) -> list[str]:
    return [network, f"{network}-paper"] if data == "cifar10" else [network]


def _overview(results: Path) -> Iterator[dict[str, object]]:
    def spread(values: pd.Series) -> str:
        deviation = f" ± {percentage(values.std())}" if len(values) > 1 else ""
        return percentage(values.mean()) + deviation

    for (data, network), theirs in published.TABLE_4.items():
        yield {
            "Data": TITLES[data],
            "Model": f"{NETWORKS[network]}, published",
            "Seeds": "",
            "Unscaled": percentage(theirs["accuracy"]),
            "All scales": f"{published.THOUSANDTHS['accuracy'][data, network][0] / 10:.1f}",
            "Training loss": f"{theirs['loss']:.2f}",
        }
        for variant in variants(data, network):
            ours = by_run(results, data, variant, "accuracy")
            runs = read(results, "runs").set_index("run").loc[ours.index]
            yield {
                "Model": f"`{variant}`",
                "Seeds": str(len(ours)),
                "Unscaled": spread(ours["100"]),
                "All scales": spread(ours["all"]),
                "Training loss": f"{runs['train_loss'].mean():.2f}",
            }


def _against_lenet5(results: Path) -> Iterator[dict[str, object]]:
    hits = read(results, "hit-rates").set_index(["run", "images_per_class", "metric"])
    shares = hits["hits"].astype(str) + "/" + hits["out_of"].astype(str)
    for data, title in TITLES.items():
        theirs = {network: published.THOUSANDTHS["accuracy"][data, network] for network in NETWORKS}
        unscaled = [published.TABLE_4[data, network]["accuracy"] for network in NETWORKS]
        yield {
            "Data": title,
            "Runs": "published",
            "Points, unscaled": f"{100 * (unscaled[1] - unscaled[0]):+.1f}",
            "Points, all scales": f"{(theirs['sfcnn'][0] - theirs['lenet5'][0]) / 10:+.1f}",
        } | {metric.title(): f"({published.HIT_RATES[data][metric]})" for metric in _METRICS}
        names = {f"seed {seed}": f"{data}-sfcnn-{seed}" for seed in SEEDS}
        names |= {"`-paper`": f"{data}-sfcnn-paper"} if data == "cifar10" else {}
        for name, run in names.items():
            if (run, "all", "accuracy") not in shares.index:
                yield {"Runs": name, "Points, unscaled": NOT_RUN}
                continue
            yield {
                "Runs": name,
                "Points, unscaled": gain(results, run, "100"),
                "Points, all scales": gain(results, run, "all"),
            } | {
                metric.title(): f"{shares[run, 'all', metric]} ({shares[run, '100', metric]})"
                for metric in _METRICS
            }


def _gradients(results: Path) -> Iterator[dict[str, object]]:
    runs = read(results, "runs").set_index("run")
    for rule, suffix in {"signed_max": "0", "max": "max", "exact": "exact"}.items():
        run, is_default = f"cifar10-sfcnn-{suffix}", suffix == "0"
        if not has_run(results, run):
            yield {"`--gradient`": f"`{rule}`", "Training accuracy": NOT_RUN}
            continue
        yield {
            "`--gradient`": f"`{rule}`",
            "Training accuracy": percentage(runs["train_accuracy"][run]),
            "Unscaled": percentage(accuracy(results, run, "100")),
            "All scales": percentage(accuracy(results, run, "all")),
            "Points, unscaled": "" if is_default else gain(results, run, "100"),
            "Points, all scales": "" if is_default else gain(results, run, "all"),
        }


def _stacks(results: Path) -> Iterator[dict[str, object]]:
    rows = read(results, "stack-ablation").dropna(subset="difference")
    alive = read(results, "stack-activity").query("run == 'cifar10-sfcnn-paper'").set_index("stack")
    for stack, own in rows.groupby("stacks", sort=False):
        cells, name = own.set_index(["run", "scale"]), str(stack).removeprefix("no ")
        yield {
            "Stack": name.partition(": ")[2],
            "Passes": percentage(alive["positive"][name], 2),
        } | {
            f"`{recipe}`, {title}": with_interval(cells.loc[f"cifar10-{run}", scale])
            for recipe, run in (("sfcnn", "sfcnn-0"), ("sfcnn-paper", "sfcnn-paper"))
            for scale, title in (("100", "unscaled"), ("all", "all scales"))
        }
