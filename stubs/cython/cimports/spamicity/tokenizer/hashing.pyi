from spamicity.tokenizer.hashing import *  # noqa: F403
