"""A private mlmmj list, joined to Postfix as its README.postfix recommends. Needs root."""

import shutil

from servers.process import output_of, require

USER = "nobody"
FOLDERS = """incoming queue queue/discarded archive subconf unsubconf bounce control moderation
    subscribers.d digesters.d requeue nomailsubs.d"""


class Mlmmj:
    """The attributes are lines for Postfix: of its virtual and transport tables, and of master.cf."""

    def __init__(self, folder, address):
        name, _, domain = address.partition("@")
        self._address, self._list = address, folder / name
        inner = f"{domain}--{name}@localhost.mlmmj"
        self.virtual, self.transport = f"{address} {inner}\n", f"{inner} mlmmj:{name}\n"
        command = f"{require('mlmmj-receive')} -F -L {folder}/$nexthop"
        self.master_cf = f"mlmmj unix - n n - - pipe flags=ORhu user={USER} argv={command}\n"

    def create(self, smtp_port, subscribers):
        for name in FOLDERS.split():
            (self._list / name).mkdir(parents=True)
        shutil.copytree("/usr/share/mlmmj/text.skel/en", self._list / "text")
        (self._list / "index").touch()
        control = {"listaddress": self._address, "owner": "postmaster@example.com", "smtpport": smtp_port}
        for name, value in control.items():
            (self._list / "control" / name).write_text(f"{value}\n")
        for subscriber in subscribers:
            with (self._list / "subscribers.d" / subscriber[0]).open("a") as file:
                file.write(f"{subscriber}\n")
        output_of("chown", "-R", USER, self._list)
