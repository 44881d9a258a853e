"""The forms that trainers read. Each name in `EXPORTS` is a file here that defines `EXPORT`."""
