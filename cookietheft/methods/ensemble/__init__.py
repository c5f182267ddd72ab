"""The recommended detector."""
