extends: rnnt
vocab: {type: word}
export: {formats: []}
average: {count: 1}
train: {max_epochs: 3, rehearse: false, keep: {last: 1, best: 1}, log: {histogram_epochs: 0}}
train.precision: fp32
features: {bins: 16, speeds: [1]}
model.encoder: {channels: 4, width: 8, layers: 1, feed_forward: 8, kernel: 3}
batch: {utterances: 4}
model: {joiner: 16, encoder: {width: 16, dropout: 0}}
augment: {tempo: 0, warp: 0, hiss: 0, frequency_masks: 0, time_masks_per_second: 0}
loss.consistency_weight: 0
train.lr: 2e-2
train.max_epochs: 100
