"""How much data is handled at a time. These bound the memory, and never change a result."""

MB = 1 << 20

BLOCK = 15 * MB  # parsed at once; from LONGEST_QUOTED_ROW on, CSV would be parsed row by row
RANGE = 60 * MB  # of a file, read by one worker
SAMPLE = 1 * MB  # from the head of a file, to plan the run
SPILL = 72 * MB  # gathered before it is spilled
CHUNKS = 384  # into which a spill is cut: the least that is read of it
SHUFFLE_BLOCK = 2 * MB  # in a cluster's shuffle, where Flink fails on elements of some tens of MB
BUCKET = 24 * MB  # loaded from the spill files at once
SMALL_BUCKET = MB // 4  # a small input is cut finer, down to this, to keep many workers busy
SORT = 192 * MB  # that DuckDB may hold of the keys of --mix and --order_by
IDLE = 640 * MB  # that a process may hold on to between stages
# And between a stage's tasks, which leaves room for two graders in 1 GB. See machine.MemoryWatch.
BUSY, SLACK = 680 * MB, 160 * MB
CACHE_FILE = 8 * MB  # of saved scores or rollouts, once unpacked
QUOTABLE = 128 * MB  # of the input, from which the report takes its samples
GRADED_FIRST = 512 * MB  # of input, from which a function is called in the read
SHARD = 128 * MB  # of Arrow data in one output file

# Limits, which docs/reference/limits.md states.
LONGEST_LINE = 256 * MB
LONGEST_QUOTED_ROW = 16 * MB  # a CSV quote that stays open for longer was never closed
LARGEST_MEDIA, LARGEST_SIDECAR = 512 * MB, 16 * MB
MOST_PIXELS = 8192 * 8192  # in a picture, or in one frame
DEEPEST = 30  # Arrow's own limit is 64 levels, and Parquet spends two on a list
MOST_COLUMNS = 2000
MOST_VALUES = 10_000  # of the field of --mix
MOST_DRAWN = 64  # columns of numbers, in the report
MOST_KEYS = (
    256  # an object with more is a table, such as of log-probabilities by token, and is JSON
)
LARGEST_GROUP = 1800 * MB  # with the rest of its bucket, it must fit Arrow's 2 GB to a column
