from spamicity.util.pointers import *  # noqa: F403
