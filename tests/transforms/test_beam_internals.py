import subprocess
import sys

import pytest
from apache_beam.runners.portability.job_server import StopOnExitJobServer

from rollsift.errors import RunError
from rollsift.transforms.engine.beam_internals import check_beam


def test_a_beam_that_renamed_a_private_attribute_is_refused(monkeypatch):
    monkeypatch.setattr(StopOnExitJobServer, "__init__", lambda self, server: None)
    with pytest.raises(RunError, match=r"needs _job_server in .*pip install 'apache-beam==2"):
        check_beam()


@pytest.mark.slow
def test_the_command_says_so_before_it_patches_beam(tmp_path):
    script = """if True:
        import sys
        from apache_beam.runners.portability.fn_api_runner import worker_handlers
        del worker_handlers.DATA_BUFFER_TIME_LIMIT_MS
        from rollsift.pipelines.cli import main
        sys.exit(main(["prompts", "--prompts", "p.txt", "--output", "out"]))
    """
    (tmp_path / "p.txt").write_text("a cat\n")
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "rollsift: error: rollsift needs DATA_BUFFER_TIME_LIMIT_MS in" in done.stderr
    assert not (tmp_path / "out").exists()
