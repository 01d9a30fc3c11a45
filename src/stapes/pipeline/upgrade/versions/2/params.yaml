# What `dvc repro` and a plain `snakemake` build.
recipe: rnnt       # a file in recipes/
corpus: embedded   # a folder, a manifest, or a name: an4, librispeech-100, ...
out: exp
name: null         # results go to OUT/CORPUS/NAME; null is the recipe's name, and auto adds the overrides

# Any setting of a recipe can be overridden here (docs/settings.md); null keeps the recipe's value.
# `dvc exp run -S` takes the keys listed here as they are, and any other with a + before it.
segment: {}
audit: {}
label: {}
prepare: {}
features: {}
cmvn: {}
vocab:
  type: null
  size: null
model: {}
loss: {}
batch:
  seconds: null
augment: {}
train:
  max_epochs: null
  seed: null
  lr: null
  processes: null
average:
  choose: null
  count: null
export: {}
decode:
  beam: null

# For your own rules and stages (docs/steps.md).
user: {}

# What each stage asks for with `--profile profiles/slurm` (docs/slurm.md).
slurm:
  account: null
  partition: null
  features: {cpus: 8, memory_gb: 8, minutes: 120, shards: 1}
  train: {nodes: 1, gpus: 1, cpus: auto, memory_gb: auto, minutes: 720}
  decode: {gpus: 0, cpus: 4, memory_gb: 8, minutes: 120, shards: 1}
