"""This package holds the greedy placement algorithms, which take arrays and return offsets."""
