"""The tables of `docs/papers.md`, from the committed `one-size-*.csv`."""

from pathlib import Path
from statistics import fmean

import pandas as pd

from benchmarks.experiments.figures import percentage, read
from benchmarks.one_size.entries import BASELINES, POOLED, RACED, STIR

_NOT_RUN = "not run"
_DESIGNS = (
    # The label, a flag that the run has, the pooling, and whether a gate learned
    ("The middle column", "", "middle-column", False),
    ("Maximum", "", "max", False),
    ("Mean", "", "mean", False),
    ("Mean, `--octaves 1`", "octaves", "mean", False),
    ("**Gate (`sicnn-pooled`)**", "", "model", True),
    ("`--read-columns 1`", "", "read-1", True),
    ("`--read-columns 17`", "", "read-17", True),
    ("`--octaves 1`", "octaves", "model", True),
    ("`--masked 0`", "masked", "model", True),
)
_RIVALS = {
    "one-column": "One column",
    "filters-max": "Filters, maximum",
    "windows-max": "Windows, maximum",
    "filters-mean": "Filters, mean",
    "windows-mean": "Windows, mean",
    "filters-gate": "Filters, linear gate",
    "windows-gate": "Windows, linear gate",
    "small-gate": "**Windows, the gate of `sicnn-pooled`**",
}
_TITLES = {"fashion": "Fashion-MNIST", "cifar10": "CIFAR-10"}
_PUBLISHED_ERRORS = {"cnn-paper": (17.33, 24.82), "sicnn-paper": (14.22, 18.83)}


def tables(results: Path) -> dict[str, pd.DataFrame]:
    race, short, final = (read(results, f"one-size-{each}") for each in ("race", "short", "final"))
    return {
        "one-size-benchmarks": _benchmarks(short, results),
        "one-size-columns": _columns(read(results, "one-size-columns")),
        "one-size-race": _race(race),
        "sicnn-published-size": _published_size(final),
    }


def _accuracy(rows: pd.DataFrame) -> float:
    return rows["right"].sum() / rows["images"].sum()


def _benchmarks(short: pd.DataFrame, results: Path) -> pd.DataFrame:
    short = pd.concat([short, _reproduced(results)])
    is_pooled, is_narrow = short["design"] == POOLED, short["flags"].str.contains("--widths")
    full, others = short[is_pooled & ~is_narrow], short[~is_pooled | is_narrow]
    columns = {
        f"`{POOLED}`, with its gate": (POOLED, "model"),
        "No gate": (POOLED, "middle-column"),
    } | {f"`{name}`": (name, "model") for name in sorted(BASELINES)}

    def row(label: str, rows: pd.DataFrame, target: str = "", published: str = "") -> dict:
        benchmark = rows["benchmark"].iloc[0]
        decimals = 2 if "mnist-" in benchmark else 1

        def score(own: pd.DataFrame) -> float:
            if benchmark == "mnist-large-scale":
                return min(_accuracy(part) for _, part in own.groupby("scale"))
            return _accuracy(own)

        def figure(design: str, pooling: str) -> str:
            own = rows[(rows["design"] == design) & (rows["pooling"] == pooling)]
            if own.empty:
                return ""
            seeds = [score(part) for _, part in own.groupby("seed")]
            mean, low, high = (percentage(of(seeds), decimals) for of in (fmean, min, max))
            return mean + f" ({low} to {high})" * (len(seeds) > 1 and pooling == "model")

        figures = {title: figure(*keys) for title, keys in columns.items()}
        return {"Benchmark": label} | figures | {"Target": target, "Published": published}

    fashion, cifar10 = (f"benchmark == '{name}' and " for name in RACED)
    seven, unscaled = "protocol == 'seven-scales'", "protocol == 'seven-scales' and scale == '100'"
    smear = "protocol == 'seven-scales-smear'"
    stir = zip(STIR, ("17 to 32", "33 to 48", "49 to 64"), ("92.8", "90.8", "84.9"), strict=True)
    large = "benchmark == 'mnist-large-scale' and scale.astype('int') <= 400"
    own = others.query
    return pd.DataFrame(
        [
            row("Fashion-MNIST, `seven-scales`", own(fashion + seven), "80", "56.6"),
            row("Unscaled", own(fashion + unscaled), "At most a point lost", "90.1"),
            row("CIFAR-10, `seven-scales`", own(cifar10 + seven), "72", "39.4"),
            row("Unscaled", own(cifar10 + unscaled), published="59.1"),
            row("CIFAR-10 at full width, `seven-scales`", full.query(cifar10 + seven), "72"),
            row("Unscaled", full.query(cifar10 + unscaled)),
            row("`seven-scales-smear`, 1,000 images", full.query(cifar10 + smear)),
            *(
                row(f"STIR, trained on {sizes} pixels", own(f"benchmark == '{name}'"), "97", best)
                for name, sizes, best in stir
            ),
            row("MNIST Large Scale, worst size from 1/2 to 4", own(large), "98.5", "Nearly flat"),
            row("MNIST-scale", own("benchmark == 'mnist-scale'"), "98.5", "97.92, 98.30"),
            row("MNIST-scale at full width", full.query("benchmark == 'mnist-scale'"), "98.5"),
        ]
    )


def _reproduced(results: Path) -> pd.DataFrame:
    """The baselines' runs from the papers' experiments, as rows of `one-size-short.csv`."""
    scales = pd.concat(read(results, name) for name in ("scales", "sicnn-scales"))
    runs = read(results, "runs")[["run", "data", "variant", "seed"]]
    rows = scales.query("scale != 'all'").merge(runs[runs["variant"].isin(BASELINES)], on="run")
    rows = rows.rename(columns={"data": "benchmark", "variant": "design"})
    return rows.assign(flags="", pooling="model", right=rows["accuracy"] * rows["images"])


def _columns(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.query("protocol == 'seven-scales' and pooling == 'model'")
    table = []
    for design, label in _RIVALS.items():
        row = {"Design": label, "A gate learned": "yes" if design.endswith("gate") else "no"}
        for name, title in _TITLES.items():
            own = rows[(rows["design"] == design) & (rows["benchmark"] == name)]
            unscaled = _accuracy(own.query("scale == '100'"))
            row[title] = f"{percentage(_accuracy(own))} ({percentage(unscaled)})"
        table.append(row)
    return pd.DataFrame(table)


def _race(race: pd.DataFrame) -> pd.DataFrame:
    race = race.query("protocol == 'seven-scales'")
    flag = race["flags"].str.extract("(masked|octaves)")[0].fillna("")
    table = []
    for label, has, pooling, gated in _DESIGNS:
        own = race[(flag == has) & (race["pooling"] == pooling)]
        row = {"Design": label, "A gate learned": "yes" if gated else "no"}
        for name, title in _TITLES.items():
            rows = own[own["benchmark"] == name]
            row[title] = percentage(_accuracy(rows)) if len(rows) else _NOT_RUN
        table.append(row)
    return pd.DataFrame(table)


def _published_size(final: pd.DataFrame) -> pd.DataFrame:
    table = []
    for recipe, (standard, cropped) in _PUBLISHED_ERRORS.items():
        own = final[final["design"] == recipe]
        crops = own.query("protocol == 'center-crops'")
        unscaled = crops.query("scale == '100'")
        table.append(
            {
                "Recipe": f"`{recipe}`",
                "Error": f"{percentage(1 - _accuracy(unscaled), 2)} [{standard}]",
                "Error, `center-crops`": f"{percentage(1 - _accuracy(crops), 2)} [{cropped}]",
                "Accuracy, `seven-scales`": percentage(
                    _accuracy(own.query("protocol == 'seven-scales'"))
                ),
                "Training loss": f"{own['train_loss'].mean():.3f}",
            }
        )
    return pd.DataFrame(table)
