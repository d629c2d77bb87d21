# FDY-CRNN (Nam et al.): every convolution but the first mixes four kernels by frequency band.
net:
  basis_kernels: 4
  activation: cg
  nb_filters: [32, 64, 128, 256, 256, 256, 256]
  n_RNN_cell: 256
