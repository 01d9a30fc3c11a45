# The stages run with the Python that runs Snakemake, so Conda is never needed.
# With `--sdm conda`, this supplies the outside programs that they may call.
channels:
  - conda-forge
dependencies:
  - git           # records the commit in a run's provenance
  - cxx-compiler  # train.compile on a CPU
