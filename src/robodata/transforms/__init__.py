"""Changes to an episode that keep its frames: to its features, cameras and fields."""
