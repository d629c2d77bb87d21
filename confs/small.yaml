# A network and a schedule that fit a CPU. Name it last: `lgc.yaml small.yaml`.
training:
  batch_size: 6 # [6, 6, 12], or whatever keeps the shares of the confs before it
  n_epochs: 50
  fit_schedule: true # on your own recordings, the length still follows the audio
  n_epochs_warmup: 12
  ema_factor: 0.99
  validation_interval: 5
data:
  net_subsample: 2
opt:
  lr: 0.003
feats:
  n_mels: 64
  n_filters: 1024
  n_window: 1024
  hop_length: 512
net:
  n_RNN_cell: 64
  kernel_size: [4, 3, 3, 3]
  padding: [1, 1, 1, 1]
  stride: [2, 1, 1, 1]
  nb_filters: [16, 32, 64, 64]
  pooling: [[1, 4], [1, 2], [1, 2], [1, 2]]
