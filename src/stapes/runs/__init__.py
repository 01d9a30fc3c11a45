"""Training runs: deciding whether to reuse one, to resume one, or to start a new one.

The modules use these words:

- A request is what the `train` stage is asked for now. It has parts: one for each stage up to
  `train`, and one for each other model that the recipe names, such as a teacher. Each part is an
  `Origin`, with that stage's settings and the digests of the user's files.
- A run is a folder of checkpoints. Its record holds the request that it began with, and each later
  request that it has answered.
- A run answers a request if the two agree in every chosen setting that has an effect, and in the
  user's files.

`definition.py` builds the request, `record.py` compares it with a record, and `finding.py` chooses
the run. `inputs.py` keeps the inputs that a run began with, `drift.py` compares those with today's,
`output.py` writes the stage's output, and `first_release.py` gives a record to the runs of
Stapes 0.1.
"""
