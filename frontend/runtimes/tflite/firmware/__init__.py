"""Writes the C++ files that firmware builds with: see docs/firmware.md."""
