"""Detect the layout of a row, and split it into the sides that are compared."""
