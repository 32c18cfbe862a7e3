"""Metrics and their intervals: NumPy in, numbers out. No files and no frameworks."""
