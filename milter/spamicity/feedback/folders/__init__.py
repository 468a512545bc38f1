"""This package finds what is new in the mail folders that `retrain` learns from."""
