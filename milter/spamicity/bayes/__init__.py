"""Tallies, the models over them, and the costs that turn a score into an action. No I/O."""
