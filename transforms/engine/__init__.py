"""What the transforms share. None of it is public."""
