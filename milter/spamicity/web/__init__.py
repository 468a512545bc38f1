"""This package is the web page on which recipients and the postmaster review held mail."""
