# The CRNN's convolutions, with Conformer blocks in place of its GRU.
net:
  name: conformer
