"""This package measures the mistakes that the filter would make."""
