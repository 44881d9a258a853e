"""The forms that trainers read: one file for each."""
