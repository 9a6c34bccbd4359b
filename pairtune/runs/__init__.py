"""Run folders: their record, saved models and states, and the report."""
