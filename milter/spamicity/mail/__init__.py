"""This package reads and edits messages: headers, addresses, MIME and HTML."""
