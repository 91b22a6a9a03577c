"""What runs a source, limits it and scrubs its errors. It is the same in every process."""
