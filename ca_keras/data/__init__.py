"""Labelled examples with contexts, their readers, splits, episodes and the one image decoder."""
