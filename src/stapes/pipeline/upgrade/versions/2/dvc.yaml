# params.yaml chooses the recipe and the corpus. The stages write to dvc_outs/, and `publish` copies
# the results to OUT/CORPUS/NAME/. The PATH lets `.venv/bin/dvc repro` work unactivated.
stages:
  configure:
    desc: Write down what DVC cannot see, which is the recipe, the corpus and the code.
    cmd: PATH="$PATH:.venv/bin" stapes dvc configure
    always_changed: true
    deps: [data]
    outs:
      - dvc_outs/configure: {persist: true}
  segment:
    cmd: PATH="$PATH:.venv/bin" stapes dvc segment
    params: [corpus, prepare, segment]
    deps: [dvc_outs/configure/segment.json]
    outs: [dvc_outs/segments, dvc_outs/records/segment.json]
  audit:
    cmd: PATH="$PATH:.venv/bin" stapes dvc audit
    params: [corpus, prepare, audit]
    deps: [dvc_outs/configure/audit.json, dvc_outs/segments, dvc_outs/records/segment.json]
    outs: [dvc_outs/audit, dvc_outs/records/audit.json]
  label:
    cmd: PATH="$PATH:.venv/bin" stapes dvc label
    params: [corpus, prepare, label]
    deps: [dvc_outs/configure/label.json]
    outs: [dvc_outs/labelled, dvc_outs/records/label.json]
  prepare:
    cmd: PATH="$PATH:.venv/bin" stapes dvc prepare
    params: [corpus, prepare]
    deps:
      - dvc_outs/configure/prepare.json
      - dvc_outs/segments
      - dvc_outs/records/segment.json
      - dvc_outs/labelled
      - dvc_outs/records/label.json
    outs: [dvc_outs/data, dvc_outs/records/prepare.json]
  resolve:
    cmd: PATH="$PATH:.venv/bin" stapes dvc resolve
    params: [vocab]
    deps: [dvc_outs/configure/resolve.json, dvc_outs/data, dvc_outs/records/prepare.json]
    outs: [dvc_outs/resolved.json, dvc_outs/records/resolve.json]
  features:
    cmd: PATH="$PATH:.venv/bin" stapes dvc features
    params: [features]
    deps: [dvc_outs/configure/features.json, dvc_outs/data, dvc_outs/records/prepare.json]
    outs: [dvc_outs/features, dvc_outs/records/features.json]
  cmvn:
    cmd: PATH="$PATH:.venv/bin" stapes dvc cmvn
    params: [cmvn]
    deps: [dvc_outs/configure/cmvn.json, dvc_outs/features, dvc_outs/records/features.json]
    outs: [dvc_outs/cmvn.json, dvc_outs/records/cmvn.json]
  vocab:
    cmd: PATH="$PATH:.venv/bin" stapes dvc vocab
    params: [vocab]
    deps:
      - dvc_outs/configure/vocab.json
      - dvc_outs/data
      - dvc_outs/records/prepare.json
      - dvc_outs/resolved.json
      - dvc_outs/records/resolve.json
    outs: [dvc_outs/vocab, dvc_outs/records/vocab.json]
  train:
    cmd: PATH="$PATH:.venv/bin" stapes dvc train
    params: [recipe, model, loss, batch, augment, train]
    deps:
      - dvc_outs/configure/train.json
      - dvc_outs/data
      - dvc_outs/records/prepare.json
      - dvc_outs/resolved.json
      - dvc_outs/records/resolve.json
      - dvc_outs/features
      - dvc_outs/records/features.json
      - dvc_outs/cmvn.json
      - dvc_outs/records/cmvn.json
      - dvc_outs/vocab
      - dvc_outs/records/vocab.json
    outs: [dvc_outs/train, dvc_outs/records/train.json]
  average:
    cmd: PATH="$PATH:.venv/bin" stapes dvc average
    params: [average]
    deps: [dvc_outs/configure/average.json, dvc_outs/train, dvc_outs/records/train.json]
    outs: [dvc_outs/average, dvc_outs/records/average.json]
  tune:
    cmd: PATH="$PATH:.venv/bin" stapes dvc tune
    params: [average, decode]
    deps:
      - dvc_outs/configure/tune.json
      - dvc_outs/data
      - dvc_outs/records/prepare.json
      - dvc_outs/train
      - dvc_outs/records/train.json
      - dvc_outs/average
      - dvc_outs/records/average.json
    outs: [dvc_outs/tuned, dvc_outs/records/tune.json]
  bundle:
    cmd: PATH="$PATH:.venv/bin" stapes dvc bundle
    params: [decode]
    deps:
      - dvc_outs/configure/bundle.json
      - dvc_outs/average
      - dvc_outs/records/average.json
      - dvc_outs/tuned
      - dvc_outs/records/tune.json
    outs: [dvc_outs/model, dvc_outs/records/bundle.json]
  export:
    cmd: PATH="$PATH:.venv/bin" stapes dvc export
    params: [decode, export]
    deps:
      - dvc_outs/configure/export.json
      - dvc_outs/data
      - dvc_outs/records/prepare.json
      - dvc_outs/model
      - dvc_outs/records/bundle.json
    outs: [dvc_outs/export, dvc_outs/records/export.json]
  decode:
    cmd: PATH="$PATH:.venv/bin" stapes dvc decode
    params: [decode]
    deps:
      - dvc_outs/configure/decode.json
      - dvc_outs/data
      - dvc_outs/records/prepare.json
      - dvc_outs/model
      - dvc_outs/records/bundle.json
    outs: [dvc_outs/dev.hyp, dvc_outs/test.hyp, dvc_outs/decoded, dvc_outs/records/decode.json]
  score:
    cmd: PATH="$PATH:.venv/bin" stapes dvc score
    deps:
      - dvc_outs/configure/score.json
      - dvc_outs/data
      - dvc_outs/records/prepare.json
      - dvc_outs/dev.hyp
      - dvc_outs/test.hyp
      - dvc_outs/decoded
      - dvc_outs/records/decode.json
    outs: [dvc_outs/metrics.json, dvc_outs/records/score.json]
  report:
    cmd: PATH="$PATH:.venv/bin" stapes dvc report
    params: [recipe, corpus, out, name, segment, audit, label, prepare, features, cmvn, vocab,
      model, loss, batch, augment, train, average, export, decode]
    deps:
      - dvc_outs/configure/report.json
      - dvc_outs/audit
      - dvc_outs/records/audit.json
      - dvc_outs/data
      - dvc_outs/records/prepare.json
      - dvc_outs/train
      - dvc_outs/records/train.json
      - dvc_outs/model
      - dvc_outs/records/bundle.json
      - dvc_outs/export
      - dvc_outs/records/export.json
      - dvc_outs/dev.hyp
      - dvc_outs/test.hyp
      - dvc_outs/decoded
      - dvc_outs/records/decode.json
      - dvc_outs/metrics.json
      - dvc_outs/records/score.json
    outs: [dvc_outs/report.html, dvc_outs/records/report.json]
  publish:
    desc: Copy the results to OUT/CORPUS/NAME/, and print the score.
    cmd: PATH="$PATH:.venv/bin" stapes dvc publish
    always_changed: true
    deps: [dvc_outs/report.html, dvc_outs/records/report.json]

params: [params.yaml]
metrics: [dvc_outs/metrics.json]
plots:
  - dev_wer: {x: epoch, y: {dvc_outs/train/curves.csv: dev_wer}}
  - dev_loss: {x: epoch, y: {dvc_outs/train/curves.csv: dev_loss}}
