"""What another config, catalog or release would have made of the logged requests."""
