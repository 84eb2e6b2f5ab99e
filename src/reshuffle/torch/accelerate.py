"""This is the adapter for Hugging Face's Accelerate."""

from typing import Any

from accelerate import Accelerator
from accelerate.data_loader import prepare_data_loader
from torch.utils.data import DataLoader

from reshuffle.torch.loader import Batches, ResumableLoader


def prepare(accelerator: Accelerator, loader: DataLoader[Any]) -> ResumableLoader:
    """Use in place of `accelerator.prepare(loader)`. `save_state` then saves where the loop stands.

    The sampler or stream shares the data among the ranks, so each reads only its own. Accelerate
    moves the batches to the device, and sees the end of each epoch as usual.
    """
    if accelerator.split_batches:
        raise ValueError("split_batches is not supported: give the loader one rank's batch size")
    world = Batches(loader).source._world
    parallel = accelerator.parallelism_config
    shares_batches = parallel is not None and parallel.non_data_parallel_size > 1
    if not world.given and (shares_batches or world.place().ranks != accelerator.num_processes):
        raise ValueError("give the sampler the num_replicas and rank of the data-parallel group")
    prepared = prepare_data_loader(
        loader,
        accelerator.device,
        num_processes=1,
        process_index=0,
        put_on_device=accelerator.device_placement,
        dispatch_batches=False,
        non_blocking=accelerator.non_blocking,
    )
    resumable = ResumableLoader(loader, through=prepared)
    accelerator.register_for_checkpointing(resumable)
    return resumable
