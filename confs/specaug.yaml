# SpecAugment's frequency masks.
hooks:
  specaug: {}
