"""The results' plots and tables, made from the CSV files. Comments mark each table's place."""

import re
from pathlib import Path

import pandas as pd

from benchmarks.backbone_race import backbone_table
from benchmarks.one_size import tables as one_size_tables
from benchmarks.racing import tables as race_tables
from benchmarks.racing.plots import plot_headline
from benchmarks.reproduction import sfcnn_tables, sicnn_tables
from benchmarks.reproduction.plots import plot_scales
from benchmarks.scene_race.tables import plot_scenes, scene_tables
from benchmarks.simple_race.tables import simple_tables
from pipelines.atomic import write_text

PAGES = ("results.md", "papers.md", "backbones.md")
_PLACE = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


def rewrite(docs: Path) -> None:
    results = docs / "results"
    plot_headline(results)
    plot_scales(results)
    plot_scenes(results)
    for page in (docs / name for name in PAGES):
        write_text(page, filled(page.read_text(encoding="utf-8"), results))
        print(f"Results: {page}. Its tables are rewritten; check its text against them.")


def filled(text: str, results: Path) -> str:
    tables = (
        race_tables.tables(results) | sfcnn_tables.tables(results) | sicnn_tables.tables(results)
    )
    tables |= scene_tables(results) | {"backbones": backbone_table(results)}
    tables |= simple_tables(results)
    tables |= one_size_tables.tables(results)
    return with_tables(text, tables)


def with_tables(text: str, tables: dict[str, pd.DataFrame]) -> str:
    return _PLACE.sub(lambda place: f"{place[1]}{_markdown(tables[place[2]])}\n{place[3]}", text)


def _markdown(table: pd.DataFrame) -> str:
    header, *rows = (
        f"| {' | '.join(map(str, cells))} |\n"
        for cells in (table.columns, *table.fillna("").itertuples(index=False))
    )
    return "".join([header, "|---" * len(table.columns), "|\n", *rows])
