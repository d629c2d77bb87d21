# An MPR-style loss on the neighbouring frames of strong clips.
hooks:
  mpr: {}
