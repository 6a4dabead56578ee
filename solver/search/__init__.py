"""This package is the exact search, which fills the valleys of a skyline. Start reading at `kernel.py`."""
