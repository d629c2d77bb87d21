# A circular shift in time, which labels and the teacher's targets follow.
hooks:
  time_shift: {}
