# The pseudo-labelling system of Gong et al.'s DCASE 2021 report (Tables 3 and 4).
hooks:
  mean_teacher: null
  fixmatch: {}
  time_shift: {}
  specaug: {}
  class_weights: {}
training:
  batch_size: [32, 32, 128]
  n_steps: 36000
  n_steps_warmup: 2500
  validation_interval: 4
opt:
  name: adamw
  weight_decay: 0.01
scaler:
  minmax_first: true
  statistic: dataset
  normtype: standard
  dims: [2]
postprocess:
  filter: none
