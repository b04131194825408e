"""A submitit workflow as it would be written for a Slurm cluster. It asserts its own results."""

import operator
import time

import submitit


def rank() -> tuple[int, int]:
    environment = submitit.JobEnvironment()
    return environment.global_rank, environment.num_tasks


class Resumable:
    """Sleeps until it is warned, and finishes when it is run again from its checkpoint."""

    def __call__(self, resumed: bool = False) -> str:
        if not resumed:
            time.sleep(600)
        return "resumed"

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        return submitit.helpers.DelayedSubmission(self, resumed=True)


def main() -> None:
    executor = submitit.AutoExecutor(folder="submitit-logs")
    assert executor.cluster == "slurm"
    executor.update_parameters(timeout_min=5, mem_gb=1, slurm_array_parallelism=2)
    total = executor.submit(operator.add, 5, 7)
    products = executor.map_array(operator.mul, [1, 2, 3], [4, 5, 6])
    executor.update_parameters(nodes=2, tasks_per_node=2)
    ranks = executor.submit(rank)
    executor.update_parameters(nodes=1, tasks_per_node=1, timeout_min=1, slurm_signal_delay_s=50)
    checkpointed = executor.submit(Resumable())
    assert total.result() == 12
    assert [job.result() for job in products] == [4, 10, 18]
    assert ranks.results() == [(0, 4), (1, 4), (2, 4), (3, 4)]
    assert checkpointed.result() == "resumed"
    while (state := products[2].get_info(mode="force")["State"]) == "RUNNING":
        time.sleep(0.2)
    assert state == "COMPLETED"


if __name__ == "__main__":
    main()
