"""What the transforms share. None of it is public."""

from rollsift.transforms.engine.beam_internals import check_beam

check_beam()
