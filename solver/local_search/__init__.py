"""Improves a plan, or its bound, under every rule and at any size, by looking at one buffer at a time."""
