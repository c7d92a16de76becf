"""The tables, plots and pages that evaluation, analysis and tuning share."""
