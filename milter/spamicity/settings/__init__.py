"""The settings file: its typed models and its reader."""
