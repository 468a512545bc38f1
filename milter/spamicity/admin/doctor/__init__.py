"""These are the checks of `doctor`. Each only looks, and yields findings that name their fix."""
