"""The heuristics of other compilers, as baselines. Each is an order and a fit on our placement kernel.

They keep the originals' orders and tie-breaks, but not their faults: conflicts are mutual, a buffer is
rounded to its own alignment, and every other rule holds too.
"""
