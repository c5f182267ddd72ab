"""Infrastructure that is independent of the domain: files, hashes, checkpoints and hardware."""
