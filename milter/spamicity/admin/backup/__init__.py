"""This package moves a whole installation: to a backup, from one, or between the engines."""
