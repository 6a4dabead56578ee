"""Helpers for files, numbers and text, which the rest of the front end shares."""
