"""The daemon's listening sockets."""

import socket
from threading import Timer

from spamicity.daemon.listeners import Listeners


def test_a_port_that_a_killed_daemons_worker_still_has_is_waited_for(site):
    settings, listeners = site.settings, Listeners()
    port = settings.milter.listen.port
    with socket.create_server(("127.0.0.1", port)) as old:
        Timer(0.3, old.close).start()
        assert listeners.open(settings)["milter"].getsockname()[1] == port
    listeners.close()
