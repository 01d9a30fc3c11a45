# params.yaml chooses the recipe and the corpus; this file stays as it is. Stages work under
# OUT/CORPUS/, as with Snakemake, and DVC tracks links to their outputs in dvc_outs/.
vars:
  - run: PATH="$PATH:.venv/bin" stapes dvc  # so that `.venv/bin/dvc repro` works unactivated

stages:
  configure:
    desc: Split the settings by stage, and look for changes in the corpus and the code.
    cmd: ${run} configure
    always_changed: true
    outs: [dvc_outs/settings]
  prepare:
    cmd: ${run} prepare
    deps: [dvc_outs/settings/prepare.yaml]
    outs: [dvc_outs/data]
  features:
    cmd: ${run} features
    deps: [dvc_outs/settings/features.yaml, dvc_outs/data]
    outs: [dvc_outs/features]
  cmvn:
    cmd: ${run} cmvn
    deps: [dvc_outs/settings/cmvn.yaml, dvc_outs/features]
    outs: [dvc_outs/cmvn.json]
  vocab:
    cmd: ${run} vocab
    deps: [dvc_outs/settings/vocab.yaml, dvc_outs/data]
    outs: [dvc_outs/vocab]
  train:
    cmd: ${run} train
    deps:
      - dvc_outs/settings/train.yaml
      - dvc_outs/data
      - dvc_outs/features
      - dvc_outs/cmvn.json
      - dvc_outs/vocab
    outs: [dvc_outs/train]
  average:
    cmd: ${run} average
    deps: [dvc_outs/settings/average.yaml, dvc_outs/train]
    outs: [dvc_outs/model]
  export:
    cmd: ${run} export
    deps: [dvc_outs/settings/export.yaml, dvc_outs/data, dvc_outs/model]
    outs: [dvc_outs/export]
  decode:
    cmd: ${run} decode
    deps: [dvc_outs/settings/decode.yaml, dvc_outs/data, dvc_outs/model]
    outs: [dvc_outs/dev.hyp, dvc_outs/test.hyp, dvc_outs/decoded]
  score:
    cmd: ${run} score
    deps:
      - dvc_outs/settings/score.yaml
      - dvc_outs/data
      - dvc_outs/dev.hyp
      - dvc_outs/test.hyp
      - dvc_outs/decoded
    outs: [dvc_outs/metrics.json]
  report:
    cmd: ${run} report
    deps:
      - dvc_outs/settings/report.yaml
      - dvc_outs/data
      - dvc_outs/train
      - dvc_outs/model
      - dvc_outs/export
      - dvc_outs/dev.hyp
      - dvc_outs/test.hyp
      - dvc_outs/decoded
      - dvc_outs/metrics.json
    outs: [dvc_outs/report.html]
  publish:
    desc: Link whatever DVC took from its cache into OUT/CORPUS/, and print the score.
    cmd: ${run} publish
    always_changed: true
    deps: [dvc_outs/report.html]

params: [params.yaml]
metrics: [dvc_outs/metrics.json]
plots:
  - dev_wer: {x: epoch, y: {dvc_outs/train/curves.csv: dev_wer}}
  - dev_loss: {x: epoch, y: {dvc_outs/train/curves.csv: dev_loss}}
