"""`cookietheft compare`: comparing the cached results of experiments and commits."""
