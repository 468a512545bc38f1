"""This package resolves an address to the people who get its mail."""
