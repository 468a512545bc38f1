"""The milter and spamd state machines. No sockets, no clocks."""
