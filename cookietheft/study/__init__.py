"""A study directory: its creation, validation, stamps and migration, and the files that its stages use."""
