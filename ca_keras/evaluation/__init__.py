"""Scores with intervals, paired comparisons, the context probe and reports."""
