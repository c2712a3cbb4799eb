"""Keep-plans: where they come from, what they do to an episode's values and pictures, and how well they fit."""
