"""Holding mail in a Maildir, and giving it back."""
