"""stable-retro environments, with one worker process per env."""
