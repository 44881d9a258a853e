"""The reference has every public name, and names no flag that does not exist."""

import inspect
import re

import pytest

import rollsift
from rollsift import errors, trainer, transforms
from tests.support import ROOT

REFERENCE = ROOT / "docs/reference"
OF_OTHER_TOOLS = {
    *("direct_running_mode", "flink_job_server_jar", "parallelism", "dry_run"),
    *("sdk_container_image", "add", "meta_data", "data_dir"),
}


@pytest.mark.parametrize("module", [rollsift, errors, transforms, trainer])
def test_each_public_name_is_in_the_reference_and_describes_its_arguments(module):
    reference = (REFERENCE / "python.md").read_text()
    for name in set(getattr(module, "__all__", ["UserError", "RunError"])) - {"errors"}:
        thing = getattr(module, name)
        assert re.search(rf"`{name}[`(]", reference), name
        assert "Example:" in thing.__doc__, name
        if module in (transforms, trainer) and name != "Rows":
            arguments = inspect.signature(thing).parameters
            assert [each for each in arguments if f"  {each}: " not in thing.__doc__] == [], name


def test_each_flag_that_the_reference_explains_exists():
    flags = set(re.findall(r"--(\w+)", (REFERENCE / "flags.md").read_text()))
    for page in REFERENCE.glob("*.md"):
        named = set(re.findall(r"`--(\w+)", page.read_text()))
        assert named - flags - OF_OTHER_TOOLS == set(), page.name
