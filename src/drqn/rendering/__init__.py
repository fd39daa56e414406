"""Window and video output, the action-value panel, and keyboard input."""
