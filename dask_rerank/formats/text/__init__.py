"""Tables and lists that were saved as text."""
