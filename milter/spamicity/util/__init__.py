"""These helpers know nothing of mail."""
