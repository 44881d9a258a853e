"""Reward models, through transformers. These modules run in a reward process."""
