# On delivery, tagged mail goes to Junk. Where the namespace has a prefix, it is part of the folder's name.
require ["fileinto", "mailbox"];

if header :is "X-Spam-Flag" "YES" {
  if mailboxexists "INBOX.Junk" { fileinto "INBOX.Junk"; }
  elsif mailboxexists "INBOX/Junk" { fileinto "INBOX/Junk"; }
  else { fileinto :create "Junk"; }
  stop;
}
