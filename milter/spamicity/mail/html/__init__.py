"""This package finds the text that a reader sees in an HTML part."""
