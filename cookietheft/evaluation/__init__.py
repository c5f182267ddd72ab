"""Folds, cross-validation, metrics and statistical tests."""
