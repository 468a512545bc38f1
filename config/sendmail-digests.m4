dnl Spamicity's digests use the HELO name digest.invalid. These rules keep them within this host's domains,
dnl so that the outside recipients of held outgoing mail get none. The gaps in the rules are tabs.
LOCAL_RULESETS
SLocal_check_rcpt
R$*			$: <$&s> $| $1
R<digest.invalid> $| $*	$: $| $>Rcpt_ok $1
R$| RELAY		$@ OK
R$| $*			$#error $@ 5.7.1 $: "554 Digests stay within our domains"
R<$*> $| $*		$: $2
divert(0)dnl
