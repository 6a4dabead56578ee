"""Finds the offsets within one pool."""
