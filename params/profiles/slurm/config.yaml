# `make reproduce PROFILE=params/profiles/slurm`, on a login node. Copy the folder to adapt it; see docs/grids.md.
executor: slurm
jobs: 100  # in the queue at once
retries: 2  # a job that is cancelled, pre-empted or out of time is submitted again, and resumes from its checkpoint
latency-wait: 60  # seconds for a node's files to appear on the shared disk
slurm-status-command: squeue  # needs no accounting database; use sacct where there is one
slurm-init-seconds-before-status-checks: 10

# For the cells that name none of their own in the grid's file.
default-resources:
  cpus_per_task: 4  # becomes the cell's `threads`
  mem_mb: 8000
  runtime: 240  # minutes
  gpu: 1  # only where the device is cuda
  # slurm_partition: gpu
  # slurm_account: my-lab
