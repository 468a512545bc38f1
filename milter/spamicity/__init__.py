"""A Naive Bayes mail filter that can be measured, explained and undone."""

__version__ = "0.1.0"
