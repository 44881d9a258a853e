"""From prompts to rollouts: encoding, the generators, and the rounds of dynamic sampling."""
