# snakemake --profile profiles/slurm train_rnnt
# What each stage asks for is in params.yaml, under `slurm`.
executor: slurm
jobs: 64
resources: [slurm_profile=1]  # tells the Snakefile, which is read before the executor is known
latency-wait: 60  # a shared file system may show a job's outputs late
# A script keeps the quotes in paths and settings, which `sbatch --wrap` would mangle.
slurm-pass-command-as-script: true
# On a cluster without accounting, add:
# slurm-status-command: squeue
