"""Where lessons come from, how they change the model, and how well it does."""
