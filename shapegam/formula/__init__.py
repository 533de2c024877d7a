"""From formula text and a table to a frozen model specification, and from that to arrays."""
