"""The local runner, Flink and Dataflow: options, staging, and following a job."""
