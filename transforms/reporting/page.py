"""Renders the page."""

from typing import Any

from rollsift.transforms.core.tally import Tally


def render(tally: Tally, manifest: dict[str, Any]) -> str:
    return "<!doctype html>"
