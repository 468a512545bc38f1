"""This package has all the SQL, as named queries, and the migrations and the model's snapshot file."""
