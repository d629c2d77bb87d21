# The bench's setting, on top of small.yaml.
data:
  audio_max_len: 5
training:
  batch_size: 4
  n_steps: 1200
  n_steps_warmup: 200
  validation_interval: 18
