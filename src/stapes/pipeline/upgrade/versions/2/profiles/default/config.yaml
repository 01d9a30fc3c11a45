# After a kill, the same command goes on. The results folder and the run have locks of their own,
# which the system releases.
rerun-incomplete: true
nolock: true
