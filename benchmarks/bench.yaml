# The bench's setting, on top of small.yaml.
data:
  audio_max_len: 5
training:
  n_steps: 1500
  n_steps_warmup: 300
  validation_interval: 0
  test: false
opt:
  schedule: cosine # so that the last epoch's score owes little to luck
