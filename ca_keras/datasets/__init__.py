"""Named sources of examples."""
