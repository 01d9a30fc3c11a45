# After a kill, the same command goes on. The results folder and the run have locks of their own,
# which the system releases.
rerun-incomplete: true
nolock: true
# Each stage's settings file is one of its inputs, so file times say everything. They also hold
# for what DVC built, of which Snakemake has no record.
rerun-triggers: [mtime]
