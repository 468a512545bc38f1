# Spamicity's settings. docs/settings.md lists every key.
# To use an example, remove the "#" from its lines. Then run `spamicity doctor`,
# and `systemctl reload spamicity`. A file with a mistake leaves the old settings in force.

# This folder keeps the learned messages, the model and the quarantine, so it holds private mail.
state_dir: /var/lib/spamicity

# Postfix or Sendmail connects to this socket. After a change, `spamicity init` prints the MTA's new lines.
milter:
  listen: inet:127.0.0.1:7830

# Held mail is released through this listener of the MTA, which must have no milters.
release:
  smtp: 127.0.0.1:7831

# The MTA delivers the bounces of digests to this socket, so that their mail does not count as told.
#bounces:
#  listen: inet:127.0.0.1:7834

# Try it out beside your present filter: one header is added, and nothing is tagged or held.
#shadow: true

# The thresholds follow from what each action costs for ham (a false positive) and for spam.
# Each message gets the action with the least expected cost, and null turns an action off.
# These are the defaults. To tag and never hold, write "quarantine: null".
#costs:
#  pass: {ham: 0, spam: 1}
#  tag: {ham: 9, spam: 0.1}
#  quarantine: {ham: 100, spam: 0}
#  reject: null

# A recipient or domain can opt out, or have its own costs, allowlist and blocklist.
# The allowlist applies only to a sender whom `verifier` proves.
#policies:
#  abuse@example.com: {opt_out: true}
#  example.com:
#    allow: [bank.example]
#    block: [offers.example]

# This is the name that OpenDKIM or rspamd writes in Authentication-Results. That milter must run before us.
# For proof by SPF and DMARC as well, see docs/other-milters.md.
#verifier: mail.example.com

# `retrain` learns from these folders, as well as from the reviews of held mail.
#retrain:
#  ham: ["/home/{user}/Maildir/.Archive"]
#  spam: ["/home/{user}/Maildir/.Junk"]

# This socket takes users' corrections, from Dovecot's hook and the report addresses.
#reports:
#  listen: unix:/run/spamicity/reports.sock

# Users release their own held mail on this web page. Put it behind your HTTPS proxy, at `url`.
# `init` turns it on, and writes the postmaster's password.
#web:
#  listen: inet:127.0.0.1:7832
#  url: https://mail.example.com/quarantine
#  password_file: /etc/spamicity/web-password

# Digests and the recipient's pages are in en, de, fr or es. A policy can have a `language` of its own.
#language: de

# The reviewer is told of mail for lists, and of mail whose digest failed. By default it is the postmaster.
# Only people in `domains` get digests. Set it if your MTA is neither Postfix nor Sendmail.
#digest:
#  frequency: weekly
#  reviewer: ann@example.com
#  domains: [example.com]

# Mail from these clients, like mail from users who logged in, is not scanned.
#trusted_networks: [127.0.0.0/8, "::1"]

# List your other MX hosts here. Their mail is judged by the client that gave it to them.
#relays: [192.0.2.25]

# Held mail is purged this many days after it was reviewed or listed in a digest.
#quarantine:
#  keep_days: 30

# Tag the subject too, for mail clients that cannot file by header. It breaks DKIM signatures.
#subject_tag: "[SPAM]"

# This many processes scan mail. One is enough for most sites.
#workers: 2

# This socket serves spamc, Exim and Haraka. spamicity-spamd.socket gives spamd's own port, 783, instead.
#spamd:
#  listen: inet:127.0.0.1:7835

# This socket serves /metrics and /health.
#metrics:
#  listen: inet:127.0.0.1:7833

# Hosts that name the same database share one model and quarantine.
# If the URL has a password, make this file unreadable to other users.
#database: postgresql://spamicity@db.example.com/spamicity

# The log can be written as one JSON object a line.
#log:
#  format: json
