# Shift consistency training, beside the mean teacher.
hooks:
  sct: {}
