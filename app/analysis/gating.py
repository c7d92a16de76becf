"""Which column of `sicnn-pooled` answers at each scale, and what the gate adds."""

import numpy as np
import pandas as pd
from keras import ops

from app.analysis.context import Context, Finding
from app.analysis.trials import Trial, run_trials
from app.inference.trained import from_run
from app.layers.convolution import Tensor
from app.layers.image_classifier import Outputs
from app.layers.papers.column_gate import ColumnGate
from app.layers.papers.pooled_columns import PooledClassifier
from app.reporting.style import figure
from app.reporting.tables import percent, write_csv


def study(context: Context, model: PooledClassifier) -> Finding:
    assert isinstance(model.locator, ColumnGate)
    columns = [round(100 * scale) for scale in model.locator.scales]
    trials = run_trials(context, [from_run(context.own.run, model, _answers)])
    table = pd.concat(_by_scale(trial, columns) for trial in trials)
    write_csv(table, context.folder / "columns.csv")

    path = context.folder / "columns.png"
    with figure(path, height=4.6) as drawing:
        grid = drawing.subplots(1, len(trials), sharey=True)
        for axes, (protocol, rows) in zip(grid, table.groupby("protocol", sort=False), strict=True):
            shares = rows[list(map(_heading, columns))].to_numpy().T
            axes.imshow(shares, "Blues", vmin=0, vmax=1, origin="lower", aspect="auto")
            axes.set_xticks(range(len(rows)), rows["scale"], size=8)
            axes.set_title(protocol, loc="center", size=9.5)
            axes.grid(False)
        grid[0].set_yticks(range(len(columns)), columns, size=8)
        grid[0].set_ylabel("Column, in percent")
        drawing.supxlabel("True scale, in percent", fontsize=9.5)
    shown = table[["protocol"]].assign(
        scale=table["scale"].map("{}%".format),
        **{"usual column": table["usual_column"].map("{}%".format)},
        accuracy=table["accuracy"].map(percent),
        **{"middle column alone": table["middle_column_accuracy"].map(percent)},
    )
    return Finding(
        "Which column answers",
        f"The share of {len(trials[-1].examples):,} random images for which the gate scores each "
        "column highest. The column should match the true scale. The gate has learned from "
        "rescaled images without their labels, but never from clutter or a smear.",
        path,
        shown,
    )


def _answers(model: PooledClassifier, images: Tensor) -> Outputs:
    seen = model.look(images)
    return {
        "column": ops.argmax(seen["gate_logits"], 1),
        "predicted": ops.argmax(seen["logits"], 1),
        "middle": ops.argmax(model.column_logits(images, seen, [1.0])[:, 0], 1),
    }


def _by_scale(trial: Trial, columns: list[int]) -> pd.DataFrame:
    labels, outputs = trial.examples["label"].to_numpy()[:, None], trial.outputs
    shares = np.eye(len(columns))[outputs["column"]].mean(0)
    table = pd.DataFrame(
        {
            "protocol": trial.protocol.name,
            "scale": trial.protocol.scales,
            "accuracy": (outputs["predicted"] == labels).mean(0),
            "middle_column_accuracy": (outputs["middle"] == labels).mean(0),
            "usual_column": np.take(columns, shares.argmax(1)),
        }
    )
    return table.join(pd.DataFrame(shares, columns=list(map(_heading, columns)))).sort_values(
        "scale"
    )


def _heading(column: int) -> str:
    return f"column_{column}"
