"""The scikit-learn interface to the pipeline's corpus readers and methods."""
