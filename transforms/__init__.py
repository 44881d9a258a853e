"""The public PTransforms."""
