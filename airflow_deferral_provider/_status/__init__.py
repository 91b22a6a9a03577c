"""The list of waits: how its records are put into words, written and read."""
