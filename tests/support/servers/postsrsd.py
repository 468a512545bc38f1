"""A private PostSRSd 1, which rewrites the senders of other domains into example.com. Needs root."""

from servers.process import Server, free_port, is_listening, require

MAIN_CF = """\
sender_canonical_maps = tcp:127.0.0.1:{forward_port}
sender_canonical_classes = envelope_sender
recipient_canonical_maps = tcp:127.0.0.1:{reverse_port}
recipient_canonical_classes = envelope_recipient,header_recipient
"""


class PostSrsd(Server):
    """`main_cf` holds the lines that its README gives for Postfix."""

    def __init__(self):
        super().__init__()
        self._forward_port, self._reverse_port = free_port(), free_port()
        self.main_cf = MAIN_CF.format(forward_port=self._forward_port, reverse_port=self._reverse_port)

    def set_up(self):
        secret = self.folder / "secret"
        secret.write_text("a secret for tests alone\n")
        command = [require("postsrsd"), f"-s{secret}", "-dexample.com", "-upostsrsd", "-l127.0.0.1"]
        command += [f"-f{self._forward_port}", f"-r{self._reverse_port}"]
        self.run(command, lambda: is_listening(self._reverse_port))
