"""This package defines the settings as typed models, and reads them from the YAML file."""
