from spamicity.pointers import *  # noqa: F403
