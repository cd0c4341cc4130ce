"""What runs in the Pythons of the peers."""
