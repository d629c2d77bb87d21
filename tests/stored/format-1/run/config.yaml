# dcase-lgc run folder, format 1
training:
  batch_size: [4, 4, 4]
  batch_size_val: 24
  const_max: 2.0
  n_epochs: 4
  n_steps: null
  n_epochs_warmup: 1
  n_steps_warmup: null
  num_workers: 6
  early_stop_patience: 200
  accumulate_batches: 1
  gradient_clip: 0.0
  median_window: 7
  val_thresholds: [0.5]
  n_test_thresholds: 2
  ema_factor: 0.999
  self_sup_loss: mse
  backend: null
  validation_interval: 2
  weak_split: 0.9
  seed: 42
  precision: 32
  mixup: soft
  obj_metric_synth_type: intersection
  select_by: student
  report: student
  test: true
  tuned: true
  init_from: null
scaler:
  statistic: instance
  normtype: minmax
  dims: [1, 2]
  range: [0.0, 1.0]
  savepath: null
data:
  synth_folder: null
  synth_folder_44k: null
  synth_tsv: null
  strong_folder: null
  strong_folder_44k: null
  strong_tsv: null
  weak_folder: null
  weak_folder_44k: null
  weak_tsv: null
  unlabeled_folder: null
  unlabeled_folder_44k: null
  synth_val_folder: null
  synth_val_folder_44k: null
  synth_val_tsv: null
  synth_val_dur: null
  test_folder: null
  test_folder_44k: null
  test_tsv: null
  test_dur: null
  eval_folder: null
  eval_folder_44k: null
  audio_max_len: 2
  fs: 16000
  net_subsample: 2
  strong_real: false
  eventless_clips: keep
opt:
  lr: 0.001
  name: adam
  weight_decay: 0.0
  schedule: constant
feats:
  n_mels: 16
  n_filters: 1024
  hop_length: 512
  n_window: 1024
  sample_rate: 16000
  f_min: 0.0
  f_max: 8000.0
net:
  dropout: 0.5
  rnn_layers: 1
  n_in_channel: 1
  nclass: 10
  attention: true
  n_RNN_cell: 4
  activation: glu
  rnn_type: BGRU
  kernel_size: [3, 3]
  padding: [1, 1]
  stride: [1, 1]
  nb_filters: [4, 8]
  pooling: [[2, 4], [1, 4]]
  dropout_recurrent: 0.0
  basis_kernels: 1
  extra: {}
hooks:
  mean_teacher: {}
  mixup:
    probability: 0.5
    alpha: 0.2
  cutmix:
    weight: 1.0
    shortest: 0.2
    longest: 0.5
  prototypes:
    weight: 0.1
    per_class: 3
    momentum: 0.99
    confident: 0.4
    doubt: 0.6
    temperature: 0.1
    start: 0.5
    size: 4
    selective: true
    background: false
    true_labels: false
postprocess:
  filter: median
  event_share: 0.3333333333333333
classes: [Beeps, Buzz, Clicks, Falling, Hiss, Rising, Rumble, Rush, Trill, Whistle]
