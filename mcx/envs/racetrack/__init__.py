"""The racetrack environment and its maps."""
