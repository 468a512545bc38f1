from spamicity.tokenizer.words import *  # noqa: F403
