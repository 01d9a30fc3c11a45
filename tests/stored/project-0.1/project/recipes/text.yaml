extends: teacher
train.seed: 1
train.job.epochs: 1
