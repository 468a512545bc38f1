# A user has taken a message out of Junk.
require ["copy", "environment", "imapsieve", "variables", "vnd.dovecot.pipe"];

# Only these folders show that it was wanted. Any other may be a trash folder, in whatever language.
if not environment :is "imap.mailbox" ["INBOX", "Archive", "INBOX.Archive", "INBOX/Archive"] {
  stop;
}

if environment :matches "imap.user" "*" {
  pipe :copy "spamicity-report" ["ham", "${1}"];
}
