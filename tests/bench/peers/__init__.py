"""The drivers of the peers."""
