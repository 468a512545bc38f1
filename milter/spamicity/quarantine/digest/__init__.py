"""The mail that tells each person what was held for them."""
