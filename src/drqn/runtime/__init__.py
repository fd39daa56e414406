"""Process-level utilities: devices, resource limits, seeding, signals, standard streams and Ray."""
