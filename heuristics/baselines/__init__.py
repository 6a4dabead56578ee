"""This package holds other compilers' heuristics as baselines. Each is an order for `place_in_order`.

They keep the originals' orders and tie-breaks, but not their faults: conflicts are mutual, a buffer is
rounded to its own alignment, and every other rule holds too.
"""
