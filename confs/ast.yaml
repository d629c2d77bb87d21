# The Audio Spectrogram Transformer, trained on AudioSet: frozen, and fused frame by frame with the CNN.
pretrained:
  model: MIT/ast-finetuned-audioset-10-10-0.4593
