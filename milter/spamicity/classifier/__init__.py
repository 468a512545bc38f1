"""This package counts and scores token hashes. It never sees mail."""
