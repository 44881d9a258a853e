"""Responses that are pictures or clips: where they are, and their pixels."""
