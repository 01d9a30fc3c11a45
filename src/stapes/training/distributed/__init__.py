"""Distributed data-parallel (DDP) training, under torchrun and SLURM."""
