"""Change over visits: trajectories, agreement with clinical change, reliability and conversion."""
