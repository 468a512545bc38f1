"""The serving processes: listeners, workers, policy and upkeep."""
