"""What is kept: the ledger, snapshots, verdict history and the index of held mail."""
