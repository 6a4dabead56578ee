"""Describes a plan as data for people. Nothing here imports matplotlib."""
