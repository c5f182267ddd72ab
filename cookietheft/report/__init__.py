"""The outputs that users read: metrics/report.html with its tables and figures, and the terminal summary."""
