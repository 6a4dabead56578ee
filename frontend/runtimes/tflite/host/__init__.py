"""Runs models in the real runtime, on this computer."""
