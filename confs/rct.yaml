# Random consistency training. Its summed view replaces mixup.
hooks:
  mixup: null
  rct: {}
