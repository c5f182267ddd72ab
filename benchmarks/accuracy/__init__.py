"""Benchmarks of accuracy, on public and synthetic data."""
