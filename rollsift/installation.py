"""Which rollsift is running, and where it lies."""

from pathlib import Path

VERSION = "0.3.0"
PACKAGE = Path(__file__).parent
