"""This package reads the MTA's configuration, and writes the lines that it needs."""
