# After a kill, the same command goes on. Training holds a lock of its own.
rerun-incomplete: true
nolock: true
# Each stage's settings file is one of its inputs, so file times say everything. They also hold
# for what DVC built, of which Snakemake has no record.
rerun-triggers: [mtime]
