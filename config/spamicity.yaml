# Spamicity's settings. docs/settings.md lists every key.
# To use an example, remove the "#" from its lines. Then run `spamicity doctor`,
# and `systemctl reload spamicity`. A file with a mistake leaves the old settings in force.

# The ledger of lessons, the model and the quarantine. It holds private mail.
state_dir: /var/lib/spamicity

# The socket for Postfix or Sendmail. After a change, `spamicity init` prints the MTA's new lines.
milter:
  listen: inet:127.0.0.1:7830

# An MTA listener without milters, through which held mail is released.
release:
  smtp: 127.0.0.1:7831

# Try it out beside your present filter: one header is added, and nothing is tagged or held.
#shadow: true

# What each action costs, for good mail and for spam. The cheapest wins; null turns one off.
# These are the defaults. To tag and never hold, write "quarantine: null".
#costs:
#  pass: {ham: 0, spam: 1}
#  tag: {ham: 9, spam: 0.1}
#  quarantine: {ham: 100, spam: 0}
#  reject: null

# Exceptions, by recipient or domain. An allowed sender must be vouched for by `verifier`.
#policies:
#  abuse@example.com: {opt_out: true}
#  example.com:
#    allow: [bank.example]
#    block: [offers.example]

# The name that OpenDKIM or rspamd writes in Authentication-Results. It must run before us.
# For proof by SPF and DMARC as well, see docs/other-milters.md.
#verifier: mail.example.com

# Folders that `retrain` learns from, beside the reviews of held mail.
#retrain:
#  ham: ["/home/{user}/Maildir/.Archive"]
#  spam: ["/home/{user}/Maildir/.Junk"]

# Takes people's corrections, from Dovecot's hook and the report addresses.
#reports:
#  listen: unix:/run/spamicity/reports.sock

# The page where people release their own mail. Put it behind your HTTPS proxy, at `url`.
#web:
#  listen: inet:127.0.0.1:7832
#  url: https://mail.example.com/quarantine

# Only people in these domains get digests of their held mail. Set it if your MTA is neither Postfix nor Sendmail.
#digest:
#  domains: [example.com]

# Mail from these clients, like mail from people who logged in, is not scanned.
#trusted_networks: [127.0.0.0/8, "::1"]

# Your other MX hosts. Their mail is judged by the client that gave it to them.
#relays: [192.0.2.25]

#quarantine:
#  keep_days: 30

# For mail clients that cannot file by header. It breaks DKIM signatures.
#subject_tag: "[SPAM]"

# Scanning processes. One is enough for most sites.
#workers: 2

# For spamc, Exim and Haraka. spamicity-spamd.socket gives spamd's own port, 783, instead.
#spamd:
#  listen: inet:127.0.0.1:7835

# Serves /metrics and /health.
#metrics:
#  listen: inet:127.0.0.1:7833

# One ledger and quarantine for several hosts. With a password here, keep this file from other users.
#database: postgresql://spamicity@db.example.com/spamicity

#log:
#  format: json
