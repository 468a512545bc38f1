"""How well the model would have done on labelled mail. Nothing here changes the stored model."""
