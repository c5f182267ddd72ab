"""Inputs, timers and resampling that are common to the benchmarks."""
