"""This package checks, configures and backs up an installation."""
