"""These are the daemon's network services."""
