"""This package judges the MTA's configuration, and writes the lines that it needs."""
