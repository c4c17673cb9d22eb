"""Find benchmark items and evaluation rows in training rows."""
