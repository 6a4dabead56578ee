"""Reads and writes problems and plans as CSV."""
