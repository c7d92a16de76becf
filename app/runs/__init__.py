"""A run's or a search's settings, folder, lock and resume. No TensorFlow here."""

from app.runs.folder import Folder, Record, new_folder
from app.runs.plans import ExportSettings, Plan
from app.runs.run import Manifest, Run, is_run

__all__ = ["ExportSettings", "Folder", "Manifest", "Plan", "Record", "Run", "is_run", "new_folder"]
