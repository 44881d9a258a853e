"""The processes that call rewards, and that can be killed."""
