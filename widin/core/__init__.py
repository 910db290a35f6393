"""What everything else builds on: stages, settings, pictures, hashing and devices."""
