"""The graph of stages, and its glue to Snakemake, DVC and SLURM. It imports no torch."""
