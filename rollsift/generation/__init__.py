"""From prompts to rollouts: the back ends, and the rounds of dynamic sampling."""
