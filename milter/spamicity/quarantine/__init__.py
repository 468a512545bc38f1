"""This package holds mail in a Maildir, lists it in digests, releases it and purges it."""
