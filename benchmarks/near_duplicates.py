"""--near_dedupe: its time and memory on Koala-sized captions, beside datatrove's MinHash."""

import argparse
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from benchmarks.measure import measure, rollsift, scratch
from benchmarks.texts import MadeUp, Real, Texts

_FILES = 20


def write_captions(folder: Path, rows: int, texts: Texts) -> None:
    """A tenth are copies of one, and a tenth are another's with a few words added."""
    folder.mkdir()
    one, each = texts.captions(1), rows // _FILES
    for number in range(_FILES):
        fresh = texts.captions(each - 2 * (tenth := each // 10))
        edited = pc.binary_join_element_wise(fresh[:tenth], "Shot on film.", " ")
        captions = pa.concat_arrays([fresh, edited, one.take(np.zeros(tenth, int))])
        shuffled = captions.take(np.random.default_rng(number).permutation(each))
        pq.write_table(pa.table({"caption": shuffled}), folder / f"{number:02}.parquet", 10_000)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--real", type=Path, metavar="DATA", help="as in benchmarks.jobs")
    parser.add_argument("--datatrove", metavar="PYTHON", help="one that has datatrove and spaCy")
    arguments = parser.parse_args()
    print("| Tool | Captions | Seconds | Peak memory, GB | Dropped |\n|---|---|---|---|---|")
    for rows in (arguments.rows // 4, arguments.rows):
        with scratch() as folder:
            write_captions(
                folder / "in", rows, Real(arguments.real) if arguments.real else MadeUp()
            )
            job = ["prompts", "--prompts", folder / "in", "--near_dedupe", 0.8, "--output"]
            commands = {"rollsift": rollsift(*job, folder / "rollsift")}
            if arguments.datatrove and rows < arguments.rows:  # all would take it an hour
                script = Path(__file__).with_name("datatrove_minhash.py")
                words = (arguments.datatrove, script, folder / "in", folder / "datatrove")
                commands["datatrove"] = list(map(str, words))
            for tool, command in commands.items():
                usage = measure(command)
                read, kept = (ds.dataset(folder / n).count_rows() for n in ("in", f"{tool}/data"))
                figures = f"{usage.seconds:.1f} | {usage.peak_bytes / 1e9:.2f} | {read - kept:,}"
                print(f"| {tool} | {read:,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
