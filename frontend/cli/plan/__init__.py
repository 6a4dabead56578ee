"""Runs `memplan plan`, with one adapter for each kind of input.

An adapter is a module that a row of `memplan.inputs.INPUTS` names. Its `plan` turns a `Request` into an
`Outcome`, and neither prints nor writes anything. If its models can hold a plan, it also has `check`.
"""
