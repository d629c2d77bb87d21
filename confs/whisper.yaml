# Frozen Whisper-tiny, fused frame by frame with the CNN. It is quick on a CPU, but was trained on speech: see ast.yaml.
pretrained:
  model: openai/whisper-tiny
