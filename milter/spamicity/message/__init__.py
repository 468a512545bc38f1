"""From a message's bytes to its visible text, headers and links, and from those to tokens."""
