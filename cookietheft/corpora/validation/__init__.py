"""Checks of a whole corpus for leakage, confounds, duplicates and undeclared repeat visits."""
