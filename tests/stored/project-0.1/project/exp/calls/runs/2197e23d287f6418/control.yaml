# Save this file to steer the run. An empty value leaves the recipe's.

# Replaces train.lr. The schedule still applies.
lr: 
# Replaces train.clip_norm.
clip_norm: 
# Replaces train.clip_value.
clip_value: 
# Replaces train.log.every_steps.
log_every_steps: 
# Replaces train.checkpoint.every_steps.
checkpoint_every_steps: 
# Replaces train.checkpoint.every_minutes.
checkpoint_every_minutes: 
# Change the number to get a checkpoint now.
checkpoint: 0
# Save and pause now, and stay paused until this is false again.
stop: false
# End the run with this epoch, so that the pipeline goes on.
finish: false
