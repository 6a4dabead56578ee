"""Runs a series of layers one horizontal stripe at a time, so that their tensors never exist whole.

This package knows no file format. A runtime describes its model as a `Graph`, turns the steps of the chosen
runs into its own operators, and has the result packed here. docs/stripes.md explains the method.
"""
