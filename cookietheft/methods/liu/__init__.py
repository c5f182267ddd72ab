"""Liu et al. (2022): GP-Net and its baselines."""
