"""The page on which recipients and the postmaster review held mail."""
