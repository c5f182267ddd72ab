"""The report's section on change over visits."""
