"""Guo et al. (2020): contrastive pooling, cross-lingual augmentation, and their baselines."""
