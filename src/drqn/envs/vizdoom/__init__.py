"""ViZDoom environments, in worker processes."""
