"""This package decides which messages become lessons: reports, reviews, auto-learning and `retrain`."""
