"""Chooses the pool that each buffer goes to."""
