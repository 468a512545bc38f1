"""This package reads messages from files, mail folders and IMAP accounts."""
