dnl Each of Spamicity's digests has a return path of its own, spamicity-bounce.TOKEN@DOMAIN. These lines deliver
dnl its bounces by LMTP to SPAMICITY_BOUNCES, the host and port of bounces.listen. The gaps in the rule are tabs.
MAILER_DEFINITIONS
Mspamicity, P=[IPC], F=DFMXkz8, E=\r\n, T=DNS/RFC822/SMTP, A=TCP SPAMICITY_BOUNCES
LOCAL_RULE_0
Rspamicity-bounce . $- < @ $* > $*	$#spamicity $@ localhost $: $1 < @ spamicity.invalid >
divert(0)dnl
