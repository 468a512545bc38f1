"""A private Postfix with the settings that iRedMail's installer writes. Needs root.

They are those of samples/postfix in iRedMail's repository, without TLS, amavis and the restrictions that
ask the DNS. Plain files stand for its SQL tables, and a policy service without opinions for iRedAPD.
"""

import socketserver
import threading

from servers.postfix import Postfix

MAIN_CF = """\
enable_original_recipient = no
enable_long_queue_ids = yes
recipient_delimiter = +
smtputf8_enable = no
swap_bangpath = no
allow_percent_hack = no
disable_vrfy_command = yes
show_user_unknown_table_name = no
smtpd_discard_ehlo_keywords = chunking
mynetworks = 127.0.0.1
mydestination = $myhostname, localhost, localhost.localdomain
relay_domains = $mydestination
virtual_alias_domains =
virtual_mailbox_domains = example.com
virtual_mailbox_maps = texthash:{folder}/mailboxes
virtual_transport = $relay_transport
sender_bcc_maps = texthash:{folder}/empty
recipient_bcc_maps = texthash:{folder}/empty
header_checks = regexp:{folder}/empty
body_checks = regexp:{folder}/empty
smtpd_reject_unlisted_sender = yes
smtpd_helo_required = yes
smtpd_helo_restrictions = permit_mynetworks permit_sasl_authenticated
    check_helo_access regexp:{folder}/helo_access reject_non_fqdn_helo_hostname
smtpd_sender_restrictions = reject_non_fqdn_sender reject_unlisted_sender
    permit_mynetworks permit_sasl_authenticated check_sender_access regexp:{folder}/empty
smtpd_recipient_restrictions = reject_non_fqdn_recipient reject_unlisted_recipient
    check_policy_service inet:127.0.0.1:{policy_port}
    permit_mynetworks permit_sasl_authenticated reject_unauth_destination
smtpd_data_restrictions = reject_unauth_pipelining
smtpd_end_of_data_restrictions = check_policy_service inet:127.0.0.1:{policy_port}
"""


class IRedMail(Postfix):
    """Of example.com, only the `mailboxes` and the aliases exist, as recipients and as senders."""

    def __init__(self, *arguments, mailboxes, **options):
        super().__init__(*arguments, **options)
        self._mailboxes = mailboxes

    def set_up(self):
        policy = self.enter_context(socketserver.ThreadingTCPServer(("127.0.0.1", 0), _NoOpinion))
        policy.daemon_threads = True
        threading.Thread(target=policy.serve_forever, args=[0.05]).start()
        self.callback(policy.shutdown)
        (self.folder / "empty").touch()
        (self.folder / "helo_access").write_text("/^localhost$/ REJECT That is not your name\n")
        (self.folder / "mailboxes").write_text("".join(f"{address} OK\n" for address in self._mailboxes))
        settings = MAIN_CF.format(folder=self.folder, policy_port=policy.server_address[1])
        self._main_cf = settings + self._main_cf
        super().set_up()


class _NoOpinion(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            if line == b"\n":  # An empty line ends a request.
                self.wfile.write(b"action=DUNNO\n\n")
