"""This package teaches the model, takes lessons back, and loads the model."""
