"""Real servers for tests and benchmarks, each private to a scratch folder and to loopback.

Each is a context manager: ready on entry, gone on exit, with `log` for failure messages.
`.ci/install-servers` installs the programs.
"""
