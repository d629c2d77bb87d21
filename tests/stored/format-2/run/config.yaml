# dcase-lgc run folder, format 2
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
  deterministic: false
  enable_progress_bar: true
  precision: 32
  mixup: soft
  obj_metric_synth_type: intersection
  obj_metric_weak: true
  select_by: student
  report: student
  refit_norms: 0
  test: true
  tuned: true
  init_from: null
scaler:
  statistic: dataset
  normtype: standard
  dims: [2]
  minmax_first: true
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
  repair: true
  padded_seconds: null
opt:
  lr: 0.001
  name: adamw
  weight_decay: 0.01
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
  name: crnn
  dropout: 0.5
  rnn_layers: 2
  n_in_channel: 1
  nclass: 10
  attention: true
  n_RNN_cell: 8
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
  use_cnn: true
  use_embeddings: true
  embedding_size: 8
  embedding_type: frame
  aggregation_type: pool1d
pretrained:
  model: tiny-whisper
  family: null
  layers: 3
  freezed: true
  lr_share: 0.1
  lr_decay: 0.6
  resolved:
    family: whisper
    checksum: de1058c5bce29d65b3da
    description:
      model:
        activation_dropout: 0.0
        activation_function: gelu
        apply_spec_augment: false
        attention_dropout: 0.0
        classifier_proj_size: 256
        d_model: 8
        decoder_attention_heads: 2
        decoder_ffn_dim: 16
        decoder_layerdrop: 0.0
        decoder_layers: 3
        dropout: 0.0
        encoder_attention_heads: 2
        encoder_ffn_dim: 16
        encoder_layerdrop: 0.0
        encoder_layers: 3
        init_std: 0.2
        mask_feature_length: 10
        mask_feature_min_masks: 0
        mask_feature_prob: 0.0
        mask_time_length: 10
        mask_time_min_masks: 2
        mask_time_prob: 0.05
        max_source_positions: 1500
        max_target_positions: 448
        median_filter_width: 7
        model_type: whisper
        num_mel_bins: 80
        scale_embedding: false
        tie_word_embeddings: true
        use_cache: true
        use_weighted_layer_sum: false
        vocab_size: 51865
      extractor:
        chunk_length: 30
        dither: 0.0
        feature_extractor_type: WhisperFeatureExtractor
        feature_size: 80
        hop_length: 160
        n_fft: 400
        n_samples: 480000
        nb_max_frames: 3000
        padding_side: right
        padding_value: 0.0
        return_attention_mask: false
        sampling_rate: 16000
  extracted_embeddings_dir: null
  e2e: false
  url: null
  dest: null
hooks:
  mean_teacher: null
  mixup:
    probability: 0.5
    alpha: 0.2
  class_weights:
    table: {}
    power: 0.5
  fixmatch:
    weight: 1.0
    upper: 0.5
    lower: 0.45
    frames: false
    shift_seconds: 1.44
    masks:
      frequency_masks: 2
      widest_frequency_mask: 0.125
      time_masks: 0
      widest_time_mask: 0.02
  specaug:
    frequency_masks: 2
    widest_frequency_mask: 0.125
    time_masks: 0
    widest_time_mask: 0.02
  time_shift:
    deviation_seconds: 1.44
postprocess:
  filter: none
  event_share: 0.3333333333333333
  clip_mask: false
  boxes:
    seconds: 0.48
    difference: 0.0
    ratio: 3.0
  tuned: {}
classes: [Beeps, Buzz, Clicks, Falling, Hiss, Rising, Rumble, Rush, Trill, Whistle]
