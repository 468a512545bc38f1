from spamicity.tokenizer.tokenset import *  # noqa: F403
