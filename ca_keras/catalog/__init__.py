"""Products on disk: the store, its edits, and scoring a catalogue on labelled photos."""
