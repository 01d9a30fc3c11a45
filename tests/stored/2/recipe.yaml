features: {bins: 8}
vocab: {type: unigram}
model:
  encoder: {channels: 4, width: 4, layers: 1, heads: 0, feed_forward: 4, kernel: 3}
  joiner: 4
batch: {utterances: 2}
train: {max_epochs: 2, precision: fp32, rehearse: false, ema: 0.9, log: {histogram_epochs: 0}}
