"""The command line: absl flags and printing, one file per command."""
