"""The MTAs' own settings: the lines that they need, and what they have now."""
