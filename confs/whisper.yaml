# Frozen Whisper-tiny. It suits a CPU, but was trained on speech: see ast.yaml.
pretrained:
  model: openai/whisper-tiny
net:
  use_cnn: false # on the ESC-10 set the CNN adds time and no score
