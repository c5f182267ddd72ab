"""The benchmarks that `make bench` runs. Machines differ, so compare timings only within one run."""
