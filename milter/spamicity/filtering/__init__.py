"""This package takes a message from its envelope and bytes to each recipient's action."""
