"""What dev/demo runs."""
