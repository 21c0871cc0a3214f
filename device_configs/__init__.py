"""The built-in device configs."""
