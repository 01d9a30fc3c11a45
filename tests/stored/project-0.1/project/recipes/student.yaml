extends: conformer
vocab: {type: word}
export: {formats: []}
average: {count: 1}
train: {max_epochs: 3, rehearse: false, keep: {last: 1, best: 1}, log: {histogram_epochs: 0}}
train.precision: fp32
features: {bins: 16, speeds: [1]}
model.encoder: {channels: 4, width: 8, layers: 1, feed_forward: 8, kernel: 3}
batch: {utterances: 4}
train.job.epochs: 1
cmvn: {scope: speaker, utterance_mean: false}
model.decoder: {width: 8, feed_forward: 8, layers: 1}
loss.teacher: teacher
