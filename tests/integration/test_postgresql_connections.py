"""URLs with TLS or with several servers work against real PostgreSQL."""

import os
import shutil

from hosts import novel, teach
from servers.postgresql import PostgreSQL
from spamicity.store.ledger import Ledger


def test_verify_full_trusts_the_systems_authorities_and_checks_the_name(site):
    def status(query, **variables):
        environment = os.environ | {"HOME": str(site.folder)} | variables
        return site.configure(database=f"{server.url}?{query}").attempt("status", env=environment)

    with PostgreSQL() as server:
        certificate = str(server.offer_tls("127.0.0.1"))
        assert "certificate verify failed" in status("sslmode=verify-full").err
        for query in "sslmode=verify-full", "sslrootcert=system":
            assert status(query, SSL_CERT_FILE=certificate).err == ""
        assert status(f"sslmode=verify-full&sslrootcert={certificate}").err == ""
        assert status("sslmode=verify-full", PGSSLROOTCERT=certificate).err == ""
        assert "root certificate file" in status("sslmode=verify-ca", SSL_CERT_FILE=certificate).err
        (site.folder / ".postgresql").mkdir()
        shutil.copy(certificate, site.folder / ".postgresql/root.crt")
        assert status("sslmode=verify-full").err == ""

        shutil.rmtree(site.folder / ".postgresql")
        server.offer_tls("127.0.0.2")
        assert "does not match host name" in status("sslmode=verify-full", SSL_CERT_FILE=certificate).err


def test_of_two_servers_the_one_that_takes_writes_is_used(site):
    def port_in_use():
        with Ledger(site.settings) as ledger:
            return int(ledger.run("SHOW port")[0][0])

    with PostgreSQL() as first, PostgreSQL() as second:
        both = first.url.replace(f":{first.port}/", f":{first.port},127.0.0.1:{second.port}/")
        teach(site.configure(database=both), [novel(1)])
        assert port_in_use() == first.port
        first.restart_as_standby()
        teach(site, [novel(2)])
        assert port_in_use() == second.port
        assert f"127.0.0.1:{first.port},127.0.0.1:{second.port}/" in site.status()["database"]
        site.configure(database=both + "?target_session_attrs=any")
        assert port_in_use() == first.port
        site.configure(database=first.url)  # A standby that is named alone can still be read.
        assert port_in_use() == first.port
