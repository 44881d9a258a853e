import itertools

import hypothesis
import pytest

from rollsift.pipelines.cli import main
from tests.support import Run

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def rollsift(tmp_path, capfd):
    """Runs the command in this process, and checks its exit status and that it left no litter."""
    numbers = itertools.count()

    def run(*arguments, status=0, output=None):
        folder = output or tmp_path / f"out{next(numbers)}"
        capfd.readouterr()
        found = main([*map(str, arguments), "--output", str(folder)])
        result = Run(found, *capfd.readouterr(), folder)
        assert found == status, result.err
        assert not list(folder.glob("_tmp/rollsift-*"))
        return result

    return run
