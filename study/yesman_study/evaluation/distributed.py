"""Shards work among the processes started by `accelerate launch`."""

import os

import torch


class ProcessGroup:
    """The launched processes, or only this one if `distributed` is False or there is no launcher."""

    def __init__(self, distributed: bool = False) -> None:
        self.rank, self.world_size = 0, 1
        if distributed and int(os.environ.get("WORLD_SIZE", 1)) > 1:
            from accelerate import PartialState

            state = PartialState(cpu=not torch.cuda.is_available())
            self.rank, self.world_size = state.process_index, state.num_processes

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def get_shard_indices(self, job_count: int) -> range:
        return range(self.rank, job_count, self.world_size)

    def gather_results[Result](self, results: dict[int, Result]) -> dict[int, Result]:
        """Return the union of all processes' `results`, on every process."""
        if self.world_size == 1:
            return results
        from accelerate.utils import gather_object

        return dict(gather_object(list(results.items())))
