"""Validating kits and comparing methods."""
