# A user has taken a message out of Junk.
require ["copy", "environment", "imapsieve", "variables", "vnd.dovecot.pipe"];

# Throwing it away, or filing it with other spam, is no sign that it was wanted.
# Add the names that your users' mail clients give to these folders.
if environment :matches "imap.mailbox" [
  "*Trash*", "*Deleted*", "*Junk*", "*Spam*", "Bin", "*/Bin", "*.Bin",
  "*Papierkorb*", "*Gel*schte*", "*Corbeille*", "*supprim*", "*Papelera*", "*eliminad*", "*Cestino*"
] {
  stop;
}

if environment :matches "imap.user" "*" {
  pipe :copy "spamicity-report" ["ham", "${1}"];
}
