"""Metrics, intervals, paired tests, baselines and calibration."""
