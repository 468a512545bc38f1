from spamicity.tokenizer.bits import *  # noqa: F403
