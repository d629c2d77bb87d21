# Eight steps of a network that is too small to learn.
training: {batch_size: [4, 4, 4], n_epochs: 4, n_epochs_warmup: 1, validation_interval: 2, n_test_thresholds: 2}
data: {audio_max_len: 2, net_subsample: 2}
feats: {n_mels: 16, n_window: 1024, n_filters: 1024, hop_length: 512}
net: {n_RNN_cell: 8, nb_filters: [4, 8], pooling: [[2, 4], [1, 4]], kernel_size: [3, 3], padding: [1, 1], stride: [1, 1]}
