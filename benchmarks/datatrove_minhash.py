"""datatrove's MinHash on a folder of Parquet files, with the bands that rollsift takes at 0.8.

It runs in an environment of its own: python datatrove_minhash.py INPUT OUTPUT
"""

import os
import sys

from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.dedup import minhash
from datatrove.pipeline.readers import ParquetReader
from datatrove.pipeline.writers import ParquetWriter


def main(source: str, out: str) -> None:
    config = minhash.MinhashConfig(n_grams=3, num_buckets=13, hashes_per_bucket=8)
    reader, cores = ParquetReader(source, text_key="caption"), len(os.sched_getaffinity(0))
    signatures, pairs, removed = (f"{out}/{name}" for name in ("signatures", "pairs", "removed"))
    writer = ParquetWriter(f"{out}/data", compression="zstd")
    for pipeline, tasks in (
        ([reader, minhash.MinhashDedupSignature(signatures, config=config)], cores),
        ([minhash.MinhashDedupBuckets(signatures, pairs, config=config)], config.num_buckets),
        ([minhash.MinhashDedupCluster(pairs, removed, config=config)], 1),
        ([reader, minhash.MinhashDedupFilter(removed), writer], cores),
    ):
        logs = f"{out}/logs/{pipeline[-1].__class__.__name__}"
        LocalPipelineExecutor(pipeline, tasks, min(tasks, cores), logging_dir=logs).run()


if __name__ == "__main__":
    main(*sys.argv[1:])
