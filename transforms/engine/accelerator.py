"""Puts one step, and no other, on machines with a GPU, or with the memory for a model."""

from collections.abc import Callable, Collection

import apache_beam as beam
from apache_beam.options.pipeline_options import DebugOptions

from rollsift.transforms.engine.cluster import DATAFLOW, ClusterOptions, Workers
from rollsift.transforms.engine.step import Outputs, Step, run_step

_USUAL_GPU = "nvidia-tesla-t4"


def run_step_on(
    device: str,
    elements: beam.PCollection,
    label: str,
    make_step: Callable[[], Step],
    tags: Collection[str],
    models: Collection[str] = (),
    one_process: bool = False,
) -> Outputs:
    """Runs a step, and asks Dataflow for the memory of its `models`, and a GPU for "cuda".

    Other runners allocate nothing for the hint, and the local one would hold all that crosses it.
    `one_process` is for a step that loads a model into Beam's own process, of which Dataflow would
    start one for each vCPU.
    """
    on_a_gpu = device == "cuda"
    if not (on_a_gpu or models) or Workers.of(elements.pipeline).runner != DATAFLOW:
        return run_step(elements, label, make_step, tags)
    debug = elements.pipeline.options.view_as(DebugOptions)
    if one_process and not debug.lookup_experiment("use_multiple_sdk_containers"):
        debug.add_experiment("no_use_multiple_sdk_containers")
    hints = {}
    if on_a_gpu:
        gpu = elements.pipeline.options.view_as(ClusterOptions).gpu_type or _USUAL_GPU
        # The latest driver, because torch's usual build has a recent CUDA.
        whole = f"type:{gpu};count:1;install-nvidia-driver:latest"
        hints["accelerator"] = gpu if ":" in gpu else whole
    if models:
        from rollsift.rewards.models.memory import gigabytes_to_load  # which imports torch

        hints["min_ram"] = f"{sum(gigabytes_to_load(name, on_a_gpu) for name in models)}GB"
    # Fused steps share their hints, so the neighbours on both sides are kept apart.
    machine = "GPU" if on_a_gpu else "model"
    arrived = elements | f"{label}/To {machine}" >> beam.Reshuffle()
    outputs = run_step(arrived, label, make_step, tags, **hints)
    return outputs._replace(kept=outputs.kept | f"{label}/From {machine}" >> beam.Reshuffle())
