"""This package decides whether a message's author is proven."""
