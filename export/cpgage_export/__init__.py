"""Model files, device configs, and compiling both into a kit."""
