"""Detection methods. `base.py` defines their interface, and `registry.py` maps their names to modules."""
