"""A call shares its process with whatever else the caller does there."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import nbformat
import psutil
import pytest
from nbclient import NotebookClient

import rollsift
from rollsift.errors import RunError
from rollsift.trainer import ScoringPool
from tests.support import SHARED, Run, by_response, column, scored, write_jsonl, write_reward

ROWS = scored(a=[0, 0], b=[0, 0])
UNCHANGED = """
    import gc, logging, multiprocessing, os, random, signal, sys, threading, time
    import psutil, rollsift

    def state():
        return dict(
            streams=(sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino),
            logging=(logging.root.level, logging.root.handlers[:]),
            signals=[signal.getsignal(number) for number in signal.valid_signals()],
            hooks=(sys.excepthook, threading.excepthook),
            children=psutil.Process().children(recursive=True),
            environment=dict(os.environ),
            collector=(gc.isenabled(), gc.get_threshold()),
            start=multiprocessing.get_start_method(allow_none=True),
            random=hash(random.getstate()),
            path=(sys.path[:], os.getcwd()),
        )

    def interrupts(response):
        if response == "0":
            os.kill(caller, signal.SIGINT)
        time.sleep(1000)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    caller, before = os.getpid(), state()
    rows = [{"prompt": "p", "response": str(n)} for n in (0, 1)]
    for reward in (lambda response: int(response), lambda response: 1 / 0, interrupts):
        try:
            options = {"direct_running_mode": sys.argv[1]}
            rollsift.run(rollouts=rows, reward=reward, num_processes=2, pipeline_options=options)
        except (rollsift.errors.RunError, KeyboardInterrupt) as error:
            print(type(error).__name__)
        print([(name, value) for name, value in state().items() if value != before[name]])
"""


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["multi_threading", "multi_processing"])
def test_a_call_leaves_the_process_as_it_found_it_however_it_ends(tmp_path, mode):
    script = write_reward(tmp_path, UNCHANGED, "script.py")
    done = subprocess.run([sys.executable, script, mode], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["[]", "RunError", "[]", "KeyboardInterrupt", "[]"]
    assert done.stderr == ""


@pytest.mark.slow
def test_a_run_that_fails_disturbs_neither_another_run_nor_an_open_pool(tmp_path):
    def waits(response):
        (tmp_path / "begun").touch()
        while not (tmp_path / "failed").exists():
            time.sleep(0.02)
        return int(response[1])

    def fails(response):
        while not (tmp_path / "begun").exists():
            time.sleep(0.02)
        raise ValueError("only mine")

    with ScoringPool(lambda response: psutil.Process().pid, num_processes=1) as pool:
        process = pool.score(["r"]).rewards
        with ThreadPoolExecutor(2) as threads:
            good, bad = (
                threads.submit(rollsift.run, rollouts=ROWS, reward=f) for f in (waits, fails)
            )
            try:
                with pytest.raises(RunError, match="only mine"):
                    bad.result(60)
            finally:
                (tmp_path / "failed").touch()
        assert pool.score(["r"]).rewards == process
    rows = good.result().data.to_table().to_pylist()
    assert by_response(rows, "reward") == {"a0": 0, "a1": 1, "b0": 0, "b1": 1}


@pytest.mark.slow
def test_a_jupyter_kernel_runs_its_own_functions_and_shows_the_report(tmp_path):
    source, kept = SHARED / "data/gsm8k", 706
    if not SHARED.is_dir():
        rows = [{"question": "q", "response": f"A: {n}", "answer": "1"} for n in range(3)]
        source, kept = write_jsonl(tmp_path / "r.jsonl", rows), 2
    cells = [
        f"import rollsift\nresult = rollsift.run(rollouts='{source}', reward='math', k=1)\nresult",
        "len(result.data.to_table().to_pandas())",
        "import time\nBONUS = 5\ndef length(text): return len(text) + BONUS",
        "def mine(prompt, response): return time.sleep(0.3) or length(response)",
        "rows = [{'prompt': 'p', 'response': 'r' * n} for n in range(1, 9)]",
        "rollsift.run(rollouts=rows, reward=mine, k=1).data.to_table()['reward'].to_pylist()",
        "from rollsift.trainer import ScoringPool\n"
        "with ScoringPool(mine) as pool: print(pool.score(['r'], prompts=['p']).rewards)",
        "import apache_beam as beam\nfrom rollsift import transforms as t\n"
        "stages = t.GroupRolloutsByPrompt() | t.ScoreRollouts(t.ScoreSettings(reward=mine))\n"
        "with beam.Pipeline('FnApiRunner') as p:\n"
        "    p | beam.Create(rows) | stages | t.WriteShards('o')",
        "def broken(response):\n    return 1 / 0  # mine\n"
        "try: rollsift.run(rollouts=rows, reward=broken)\n"
        "except rollsift.errors.RunError as error: print(error)",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    (temporary := tmp_path / "tmp").mkdir()
    notebook.cells[0].source = f"import tempfile; tempfile.tempdir = '{temporary}'\n{cells[0]}"
    NotebookClient(notebook, timeout=120).execute(cwd=tmp_path)
    assert len(list(temporary.glob("beam-*"))) <= 1  # that of the notebook's own pipeline
    report, count, _, _, _, rewards, pooled, _, failed = (cell.outputs for cell in notebook.cells)
    assert "Where did my rows go?" in report[-1].data["text/html"]
    assert f"{kept}  kept" in report[-1].data["text/plain"]
    assert (count[-1].data["text/plain"], pooled[-1].text) == (str(kept), "[6.0]\n")
    assert rewards[-1].data["text/plain"] == "[6.0, 13.0]"
    assert rollsift.load(tmp_path / "o").data.count_rows() == 8
    assert any("return 1 / 0  # mine" in output.text for output in failed)
    shown = "".join(output.text for output in rewards[:-1])
    assert "\rscoring" in shown
    assert "\n" not in shown


@pytest.mark.slow
def test_a_script_with_a_condition_ends_well_and_keeps_the_same_rows_in_any_time_zone(tmp_path):
    rows = [{"prompt": hour, "made": f"2025-01-01 {hour}:00:00+00"} for hour in ("01", "23")]
    write_jsonl(tmp_path / "p.jsonl", rows)
    where = "hour(made::timestamptz) = 23"
    script = f"import rollsift; rollsift.prompts(prompts='p.jsonl', where=[{where!r}], output='a')"
    subprocess.run(["env", "TZ=Asia/Tokyo", sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert column(Run(0, "", "", tmp_path / "a").data, "prompt") == ["23"]
