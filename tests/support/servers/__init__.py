"""Real servers for tests and benchmarks, each private to a scratch folder and to loopback.

Each is a context manager: ready on entry, gone on exit, with `log` for failure messages.
`.ci/install-servers` installs the programs.

They keep their stock defaults, but for paths, ports, name look-ups and what describes the site: its name,
its domain and its next hop. A test that is about any other setting passes that setting itself.
"""
