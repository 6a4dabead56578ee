"""The command `memplan plan`, with one adapter for each kind of input."""
