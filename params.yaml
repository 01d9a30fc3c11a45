# What `dvc repro` and a plain `snakemake` build.
recipe: rnnt       # a file in recipes/
corpus: embedded   # a folder, or a name: an4, librispeech-100, ...
out: exp
name: null         # results go to OUT/CORPUS/NAME; null is the recipe's name

# Any setting of a recipe can be overridden here (docs/settings.md); null keeps the recipe's value.
# `dvc exp run -S` takes the keys listed here as they are, and any other with a + before it.
vocab:
  type: null
  size: null
batch:
  seconds: null
train:
  max_epochs: null
  seed: null
  lr: null
  processes: null
average:
  choose: null
  count: null
decode:
  beam: null
