"""What each stage computes, as plain functions over Arrow and NumPy."""
