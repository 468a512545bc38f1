"""What joins the quarantine and people's reports to learning."""
