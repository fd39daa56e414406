"""The replay buffer, its samplers and the frame stack. No TensorFlow."""
