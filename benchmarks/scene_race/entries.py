"""One entry of the race: `train`'s own steps, less those that bear on no published figure."""

import json
import time
from dataclasses import replace
from pathlib import Path

from app.train import parse_flags
from benchmarks.scene_race.tracks import COCO_CLASSES, TRACKS
from pipelines.atomic import write_text
from scaleproof.tensorflow_setup import load_tensorflow


def folder_of(runs: Path, track: str, recipe: str, seed: int) -> Path:
    return runs / f"{track}-{recipe}-{seed}"


def run_entry(name: str, recipe: str, seed: int, train: Path, test: Path, runs: Path) -> None:
    """Train on `train`, and write the tables for the test split of `test`. `facts.json` is last."""
    load_tensorflow()
    from app.evaluation.scoring.columns import example_columns
    from app.evaluation.scoring.runner import Candidate, score
    from app.evaluation.scoring.selection import Images
    from app.inference.trained import from_model
    from app.training import fit, new_model
    from app.training.calibration import calibrate
    from app.workflow import prepare_data

    track, folder = TRACKS[name], folder_of(runs, name, recipe, seed)
    classes = ["--classes", *COCO_CLASSES] if track.data == "coco" else []
    plan = parse_flags([*track.flags_of(recipe, seed).split(), *classes, "--data", str(train)]).plan
    data = prepare_data(plan.recipe, plan.data)
    model = new_model(plan.recipe, data, seed)
    started = time.process_time()
    fit(model, plan.recipe, data, seed=seed)
    seconds = time.process_time() - started

    settings = plan.data.at(str(test))
    tested = data if train == test else prepare_data(plan.recipe, settings)
    protocols = ["scenes" if tested.source.has_boxes else "unscaled"]
    if (name, seed) == ("coco", 0):  # once, with the control and for the calibration error
        calibrate(model, data)
        protocols = tested.protocols(protocols)
    elif recipe == "robust" and data.in_scenes:  # for its scale
        calibrate(model, data)
    by = () if tested.source.has_boxes else ("distance",)
    candidate = Candidate(from_model(recipe, model, data.class_names, data.fit), tested)
    columns = example_columns(tested.source, settings, by)
    results = score([candidate], Images("test", tested.rows("test")), protocols, columns=columns)
    folder.mkdir(exist_ok=True)
    replace(results, by_columns=by).write(folder, named=False)
    facts = {"command": f"train {track.flags_of(recipe, seed)}", "side": data.shape[0]}
    facts |= {"cpu_seconds": round(seconds)}  # less for an entry that found its features stored
    write_text(folder / "facts.json", json.dumps(facts))
