"""Plans buffers that may leave their pool between uses, so that the fewest bytes move: see docs/moves.md."""
