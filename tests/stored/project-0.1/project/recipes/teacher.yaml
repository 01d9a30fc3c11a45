extends: lm_lstm
vocab: {type: word}
export: {formats: []}
average: {count: 1}
train: {max_epochs: 3, rehearse: false, keep: {last: 1, best: 1}, log: {histogram_epochs: 0}}
train.precision: fp32
model.network.width: 8
