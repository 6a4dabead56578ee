"""Turns a problem into one `Packing` for each pool, and bounds the size of each."""
