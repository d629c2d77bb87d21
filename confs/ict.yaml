# Interpolation consistency training, beside the mean teacher.
hooks:
  ict: {}
