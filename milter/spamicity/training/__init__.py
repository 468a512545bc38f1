"""This package learns and unlearns messages, and loads the model."""
